package socket

import (
	"errors"
	"net"
	"os"
	"sync"
	"time"
)

// loner drives any net.Conn, on any system, with a goroutine that reads nothing else.
type loner struct {
	conn net.Conn
	bell chan struct{} // for a parked connection that has no descriptor to wait on

	mu              sync.Mutex
	running, closed bool
}

func newLoner(conn net.Conn) *loner { return &loner{conn: conn, bell: make(chan struct{}, 1)} }

func (l *loner) drive(c *Conn) {
	go func() {
		for p := &c.pump; p.err == nil; {
			if closed := l.setRunning(true); closed {
				p.err = net.ErrClosed
			}
			c.consume()
			if c.dispatch(); p.err == nil {
				l.wait(c)
			}
		}
		l.setRunning(false)
		_ = l.conn.SetReadDeadline(time.Time{})
		c.finish()
	}()
}

func (l *loner) setRunning(running bool) (closed bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.running = running
	return l.closed
}

func (l *loner) wait(c *Conn) {
	defer c.contain()
	var err error
	switch p := &c.pump; {
	case p.next != Park:
		err = c.Fill()
	case c.wire.raw == nil:
		<-l.bell
	default:
		err = c.wire.raw.Read(func(fd uintptr) bool {
			before := p.peer
			p.peer = peerState(fd, c.wire.ended.Load())
			return p.peer != before
		})
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		_ = l.conn.SetReadDeadline(time.Time{})
	} else if err != nil {
		c.failRead(err)
	}
}

func (l *loner) wake() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.running {
		return
	}
	_ = l.conn.SetReadDeadline(longAgo)
	select {
	case l.bell <- struct{}{}:
	default:
	}
}

// longAgo is a deadline that interrupts a read.
var longAgo = time.Unix(1, 0)

func (l *loner) Close() error {
	l.mu.Lock()
	l.closed = true
	l.mu.Unlock()
	l.wake()
	return l.conn.Close()
}
