package socket

import (
	"errors"
	"net"
	"os"
	"sync"
	"time"
)

// Next is what a Consumer wants of its socket.
type Next uint8

const (
	// More reads on.
	More Next = iota
	// Rest reads on, but nothing is lost if the peer's close is noticed late.
	Rest
	// Park reads nothing until Wake, or until the peer's state changes.
	Park
)

// Consumer takes a connection's input. Its methods must not wait, because other
// connections share the goroutine that calls them: the connection's reader.
type Consumer interface {
	// Consume is called for new bytes, after Wake, and when the alarm is due.
	// It may be called at other times too.
	Consume() error
	// Dispatch follows each Consume that succeeds, and writes what that produced.
	// Other connections may have been consumed in between.
	Dispatch() (Next, error)
}

// PeerState is what a parked reader can learn without reading.
type PeerState uint8

// A peer that has ended may have left bytes that we have yet to read.
const (
	PeerOpen PeerState = iota
	PeerEnded
	PeerReset
)

// Times are kept as durations since epoch, which needs only the monotonic clock.
var epoch = time.Now()

type pump struct {
	worker *worker
	look   func(fd uintptr)
	ended  sync.WaitGroup

	// These belong to the reader.
	consumer        Consumer
	err             error
	next            Next
	peer            PeerState
	unconfirmed     bool          // bytes or a close may have come that no read has seen
	watched         bool          // the peer's state has been asked since the last read
	consumed        bool          // the consumer has a part in this round
	lastRead, alarm time.Duration // zero for never
	timer           *time.Timer

	// These are under worker.mu.
	running, queued, readable, woken, skipped, closed bool
	bell                                              chan struct{} // for a connection with no descriptor
}

// Pump feeds consumer until either fails.
func (c *Conn) Pump(consumer Consumer) error {
	p := &c.pump
	p.consumer, p.err, p.next = consumer, nil, More
	if c.wire.raw != nil {
		p.worker.serve(c)
	} else {
		c.pumpAlone()
	}
	c.ClearAlarm()
	_ = c.SetReadDeadline(time.Time{})
	return p.err
}

// pumpAlone reads a connection that can only be waited on by reading it.
func (c *Conn) pumpAlone() {
	p := &c.pump
	setRunning := func(running bool) (closed bool) {
		p.worker.mu.Lock()
		defer p.worker.mu.Unlock()
		if p.running = running; p.bell == nil {
			p.bell = make(chan struct{}, 1)
		}
		return p.closed
	}
	defer setRunning(false)
	defer c.contain()
	for !setRunning(true) {
		if p.err = p.consumer.Consume(); p.err == nil {
			p.next, p.err = p.consumer.Dispatch()
		}
		if p.err != nil {
			return
		}
		if p.next == Park {
			<-p.bell
		} else if err := c.readMore(); errors.Is(err, os.ErrDeadlineExceeded) {
			_ = c.SetReadDeadline(time.Time{})
		} else if p.err = err; err != nil {
			return
		}
	}
	p.err = net.ErrClosed
}

// Wake makes a running Pump call its consumer. Any goroutine may call it.
func (c *Conn) Wake() {
	w := c.pump.worker
	w.mu.Lock()
	defer w.mu.Unlock()
	c.wake()
}

func (c *Conn) wake() {
	switch p := &c.pump; {
	case !p.running:
	case c.wire.raw != nil:
		p.woken = true
		p.worker.enqueue(c)
	default:
		c.interruptRead()
		select {
		case p.bell <- struct{}{}:
		default:
		}
	}
}

func (c *Conn) interruptRead() { _ = c.wire.SetReadDeadline(time.Unix(1, 0)) }

// SetAlarm has the consumer called after d, unless an alarm is set already.
// This and the methods below are for the consumer alone.
func (c *Conn) SetAlarm(d time.Duration) {
	if p := &c.pump; p.alarm == 0 {
		p.alarm, p.timer = time.Since(epoch)+d, time.AfterFunc(d, c.Wake)
	}
}

// ClearAlarm undoes SetAlarm.
func (c *Conn) ClearAlarm() {
	if p := &c.pump; p.alarm != 0 {
		p.timer.Stop()
		p.alarm, p.timer = 0, nil
	}
}

// Overdue reports whether the alarm has rung.
func (c *Conn) Overdue() bool { return c.pump.alarm != 0 && time.Since(epoch) >= c.pump.alarm }

// Peer returns what was last seen of the peer while the reader was parked.
func (c *Conn) Peer() PeerState { return c.pump.peer }
