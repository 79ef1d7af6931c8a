package socket

import (
	"errors"
	"fmt"
	"net"
	"os"
	"runtime/debug"
	"sync"
	"sync/atomic"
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

// Consumer takes a connection's input.
type Consumer interface {
	// Consume is called for new bytes, after Wake, and when the alarm is due.
	// It may be called at other times too.
	Consume() (Next, error)
}

// PeerState is what a parked reader can learn without reading.
type PeerState uint8

// A peer that has ended may have left bytes that we have yet to read.
const (
	PeerOpen PeerState = iota
	PeerEnded
	PeerReset
)

// A read that does not fill the buffer has emptied the socket, so the one after
// it would only return EAGAIN. We skip that on a busy connection. But a FIN or
// RST may have come in the same wake-up as the data, and would not wake us again,
// so a skipped read is made up for after a while.
const (
	busyGap      = 50 * time.Millisecond
	recheckDelay = 250 * time.Millisecond
)

// Times are kept as durations since epoch, which needs only the monotonic clock.
var epoch = time.Now()

// unarmed stands for a deadline that Wake may have replaced.
const unarmed time.Duration = -1

type pump struct {
	// These belong to the reader.
	consumer Consumer
	step     func(fd uintptr) bool
	err      error
	next     Next
	peer     PeerState

	lastRead, alarm, recheck, armed time.Duration // zero for never

	woken atomic.Bool

	mu      sync.Mutex
	running bool
	closing bool
	bell    chan struct{} // wakes a parked reader that has no descriptor to wait on
}

// Panic ends a Pump whose consumer panicked. It costs one connection, not the pod.
type Panic struct{ Text, Stack string }

func (p *Panic) Error() string { return "panic: " + p.Text }

// Guard runs f, and returns its panic if it has one.
func Guard(f func()) (crash *Panic) {
	defer func() {
		if value := recover(); value != nil {
			crash = &Panic{fmt.Sprint(value), string(debug.Stack())}
		}
	}()
	f()
	return nil
}

// Crash returns the panic of a queued write, which has closed the connection.
func (c *Conn) Crash() *Panic { return c.wire.crash.Load() }

// Pump feeds consumer until either fails. It stays inside one call of
// RawConn.Read for as long as it can, because each new call forgets that the
// socket became readable, and so must begin with a read.
func (c *Conn) Pump(consumer Consumer) (err error) {
	p := &c.pump
	c.startPump(consumer)
	defer func() {
		if value := recover(); value != nil {
			err = &Panic{fmt.Sprint(value), string(debug.Stack())}
		}
		c.stopPump()
	}()
	for p.err == nil {
		if p.woken.Load() && c.acknowledgeWake() {
			return net.ErrClosed
		}
		if !c.consume() {
			continue
		}
		if err := c.wait(); errors.Is(err, os.ErrDeadlineExceeded) {
			p.recheck, p.armed = 0, unarmed
		} else if err != nil {
			return err
		}
	}
	return p.err
}

func (c *Conn) startPump(consumer Consumer) {
	p := &c.pump
	p.consumer, p.err = consumer, nil
	p.mu.Lock()
	defer p.mu.Unlock()
	p.running = true
	if p.step == nil {
		p.step = c.step
		if c.wire.raw == nil {
			p.bell = make(chan struct{}, 1)
		}
	}
}

func (c *Conn) stopPump() {
	p := &c.pump
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closing {
		_ = c.wire.Close()
	} else if p.woken.Swap(false) || p.armed != 0 {
		_ = c.SetReadDeadline(time.Time{})
	}
	p.running, p.alarm, p.recheck, p.armed = false, 0, 0, 0
}

func (c *Conn) acknowledgeWake() (closing bool) {
	p := &c.pump
	p.mu.Lock()
	defer p.mu.Unlock()
	p.woken.Store(false)
	p.armed = unarmed
	return p.closing
}

// consume reports whether the pump may go on to wait.
func (c *Conn) consume() bool {
	p := &c.pump
	p.next, p.err = p.consumer.Consume()
	return p.err == nil && c.arm()
}

// arm sets the read deadline, and reports that this has not undone a Wake.
func (c *Conn) arm() bool {
	p := &c.pump
	due := p.alarm
	if due == 0 || p.recheck != 0 && p.recheck < due {
		due = p.recheck
	}
	if due != p.armed {
		var deadline time.Time
		if p.armed = due; due != 0 {
			deadline = epoch.Add(due)
		}
		_ = c.SetReadDeadline(deadline)
	}
	return !p.woken.Load()
}

func (c *Conn) wait() error {
	switch p := &c.pump; {
	case c.wire.raw != nil:
		return c.wire.raw.Read(p.step)
	case p.next == Park:
		<-p.bell
		return nil
	}
	return c.readMore()
}

// step runs whenever the socket may have news. It returns false to wait for more.
func (c *Conn) step(fd uintptr) (leave bool) {
	p := &c.pump
	for {
		if p.next == Park {
			state := peerState(fd, c.wire.ended.Load())
			if state == p.peer {
				return false
			}
			p.peer = state
			return true
		}
		c.wire.takeTurns()
		if err := c.readReady(fd); wouldBlock(err) {
			return false
		} else if p.err = err; err != nil || !c.consume() {
			return true
		}
		if p.next == Rest && c.wire.emptied && c.busy() {
			c.wire.turn = 0
			return !c.arm()
		}
	}
}

// busy reports whether the next read may be skipped, and plans to make up for it.
func (c *Conn) busy() bool {
	p := &c.pump
	now, last := time.Since(epoch), p.lastRead
	if p.lastRead = now; last == 0 || now-last > busyGap {
		return false
	}
	if p.recheck == 0 {
		p.recheck = now + recheckDelay
	}
	return true
}

// Wake makes a running Pump call its consumer. Any goroutine may call it.
func (c *Conn) Wake() {
	c.pump.mu.Lock()
	defer c.pump.mu.Unlock()
	c.wake()
}

func (c *Conn) wake() {
	p := &c.pump
	if p.running && !p.woken.Swap(true) {
		_ = c.wire.SetReadDeadline(time.Unix(1, 0))
		select {
		case p.bell <- struct{}{}:
		default:
		}
	}
}

// closeAfterPump leaves the close to a Pump that is inside RawConn.Read. Close
// would wait for that call, whose consumer may be waiting for our caller's lock.
func (c *Conn) closeAfterPump() bool {
	p := &c.pump
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closing = true
	c.wake()
	return p.running && c.wire.raw != nil
}

// SetAlarm has the consumer called after d, unless an alarm is set already.
// This and the methods below are for the consumer alone.
func (c *Conn) SetAlarm(d time.Duration) {
	if c.pump.alarm == 0 {
		c.pump.alarm = time.Since(epoch) + d
	}
}

// ClearAlarm undoes SetAlarm.
func (c *Conn) ClearAlarm() { c.pump.alarm = 0 }

// Overdue reports whether the alarm has rung.
func (c *Conn) Overdue() bool { return c.pump.alarm != 0 && time.Since(epoch) >= c.pump.alarm }

// Peer returns what was last seen of the peer while the reader was parked.
func (c *Conn) Peer() PeerState { return c.pump.peer }

func (c *Conn) peerState() (state PeerState) {
	c.wire.control(func(fd uintptr) { state = peerState(fd, c.wire.ended.Load()) })
	return state
}
