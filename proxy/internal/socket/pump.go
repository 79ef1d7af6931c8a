package socket

import (
	"errors"
	"io"
	"time"
)

// Next is what a Consumer wants of its socket.
type Next uint8

const (
	// More reads on.
	More Next = iota
	// Park reads nothing until Wake, or until the peer's state changes.
	Park
	// Leave comes with a failure after which neither Finish nor what follows it
	// will wait, so that they need no goroutine.
	Leave
)

// Consumer takes a connection's input. All its methods but Finish must not wait,
// because other connections share the goroutine that calls them: the
// connection's reader.
type Consumer interface {
	// Consume is called for new bytes, after Wake, and when the alarm is due.
	// It may be called at other times too.
	Consume() error
	// Dispatch follows each Consume that succeeds, and writes what that produced.
	// Other connections may have been consumed in between.
	Dispatch() (Next, error)
	// OnEOF is told of the peer's FIN. If it returns nil, the consumer must park.
	OnEOF() error
	// Finish is given the first failure, and returns the pump's result. Short of
	// Leave, it has a goroutine of its own.
	Finish(error) error
}

// PeerState is what a parked reader can learn without reading.
type PeerState uint8

// A peer that has ended may have left bytes that we have yet to read.
const (
	PeerOpen PeerState = iota
	PeerEnded
	PeerReset
)

// driver provides a connection's reader: a worker, or else a loner.
type driver interface {
	// drive gives c turns until its pump fails, and then calls c.finish.
	drive(c *Conn)
	wake()
	Close() error
}

// Times are kept as durations since epoch, which needs only the monotonic clock.
var epoch = time.Now()

// pump belongs to the reader.
type pump struct {
	consumer Consumer // nil while no pump runs
	then     func(error)
	err      error
	alarm    time.Duration // zero for never
	timer    *time.Timer
	piped    Pipe
	pipeRoom int32
	next     Next
	peer     PeerState
	replaced bool
}

// Pump returns at once. It feeds consumer until either fails, and passes the
// result to then, which may wait. Called from Consume, it puts consumer in the
// place of the present one, which is never called again.
func (c *Conn) Pump(consumer Consumer, then func(error)) {
	p := &c.pump
	p.replaced = p.consumer != nil
	if p.consumer, p.then, p.err, p.next = consumer, then, nil, More; !p.replaced {
		c.driver.drive(c)
	}
}

// Await calls start, and waits for the result of the pump that it starts.
func Await(start func(then func(error))) error {
	result := make(chan error, 1)
	start(func(err error) { result <- err })
	return <-result
}

func (c *Conn) consume() {
	p := &c.pump
	defer c.contain()
	for due := true; due && p.err == nil; due = p.replaced {
		p.replaced = false
		p.err = p.consumer.Consume()
	}
}

func (c *Conn) dispatch() {
	if p := &c.pump; p.err == nil {
		defer c.contain()
		p.next, p.err = p.consumer.Dispatch()
	}
}

func (c *Conn) failRead(err error) {
	if errors.Is(err, io.EOF) {
		err = c.pump.consumer.OnEOF()
	}
	c.pump.err = err
}

func (c *Conn) finish() {
	p := &c.pump
	consumer, then, err := p.consumer, p.then, p.err
	p.consumer, p.then, p.pipeRoom = nil, nil, 0
	c.ClearAlarm()
	if crash := Guard(func() { err = consumer.Finish(err) }); crash != nil {
		err = crash
	}
	then(err)
}

// Wake makes a running Pump call its consumer. Any goroutine may call it.
func (c *Conn) Wake() { c.driver.wake() }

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
