package link

import (
	"errors"
	"io"
	"net"
	"time"

	"github.com/splitproxy/splitproxy/proxy/internal/budget"
	"github.com/splitproxy/splitproxy/proxy/internal/panics"
	"github.com/splitproxy/splitproxy/proxy/internal/poll"
	"github.com/splitproxy/splitproxy/proxy/internal/socket"
	"github.com/splitproxy/splitproxy/proxy/internal/stream"
)

// Everything in this file runs on the reader.

type Plan uint8

const (
	Read Plan = iota
	// Park reads nothing until Unpark, or until the peer's state changes.
	Park
	// Consume does not wait: buffered bytes have come to their turn.
	Consume
)

// errDetached ends the turns of a link while its owner does something that waits.
var errDetached = errors.New("the link is detached")

// turn is the reader's state.
type turn struct {
	err      error
	plan     Plan
	peer     poll.PeerState
	input    budget.Input
	detached func() error
	now      time.Duration
	received int
	pipeRoom int
	piped    *socket.Pipe

	alarm time.Duration // by poll.Now, or zero for never
	timer *time.Timer

	due         bool // the codec has a part in this turn
	unconfirmed bool // bytes or a close may have come that no read has seen
	unusual     bool // a close or an error has come, or urgent data
	askedPeer   bool // since the last read
	eof         bool
}

// task is a link as a poll.Task.
type task Link

func (k *task) Take(event poll.Event) (n int) {
	l, t := (*Link)(k), &k.turn
	defer panics.Catch(l.fail)
	if l.Batch == nil {
		l.Batch = batches.Get().(*stream.Batch)
	}
	if event.Writable {
		l.Sock.Push()
	}
	t.now, t.due = event.Time, event.Woken
	t.unusual = t.unusual || event.Unusual || l.Sock.Err() != nil
	t.unconfirmed = t.unconfirmed || event.Readable || l.Sock.Err() != nil
	before := len(l.Sock.Buffered())
	switch {
	case event.Closed:
		l.fail(net.ErrClosed)
	case t.err != nil || !t.unconfirmed:
	case t.plan == Park:
		l.askPeer()
	default:
		l.read()
	}
	if n = len(l.Sock.Buffered()) - before; t.piped != nil {
		n = t.piped.Len()
		defer t.piped.Free()
	}
	if t.received += n; t.due && t.err == nil {
		t.err = l.consume()
	}
	return n
}

// fail keeps the first error, unless a panic follows it.
func (l *Link) fail(err error) {
	if l.turn.err == nil || panics.Is(err) {
		l.turn.err = err
	}
}

func (l *Link) askPeer() {
	t := &l.turn
	if t.askedPeer = true; t.unusual {
		before := t.peer
		t.peer = l.Sock.Peer()
		t.due = t.due || t.peer != before
	}
}

func (l *Link) read() {
	t := &l.turn
	// A splice cannot get past urgent data, and may take it for the end.
	if t.askedPeer = false; t.pipeRoom > 0 && !t.unusual && len(l.Sock.Buffered()) == 0 {
		var err error
		if t.piped, err = l.Sock.ReadPipe(t.pipeRoom); t.piped != nil || poll.WouldBlock(err) {
			t.due, t.unconfirmed = t.due || err == nil, err == nil
			return
		}
	}
	switch more, err := l.Sock.ReadNow(); {
	case err == nil:
		// After a read that has emptied the socket, the next would only return
		// EAGAIN, unless a close came with the data.
		t.due, t.unconfirmed = true, more || t.unusual
	case poll.WouldBlock(err):
		t.unconfirmed = false
	case errors.Is(err, io.EOF) && l.codec != nil:
		t.due, t.eof = true, true
		t.err = l.codec.OnEOF()
	default:
		t.err = err
	}
}

// consume changes codec in place.
func (l *Link) consume() error {
	for {
		if l.codec == nil {
			codec, err := l.owner.Advance(nil)
			if codec == nil {
				l.Sock.Rest()
				l.HoldInput(0, false)
				return err
			}
			l.setCodec(codec)
		}
		if err := l.codec.Consume(); !errors.Is(err, stream.ErrHandover) {
			return err
		}
		l.setCodec(nil)
	}
}

func (l *Link) setCodec(codec Codec) {
	l.Locked(func() { l.codec = codec })
	l.ClearAlarm()
}

func (k *task) Settle() (again bool) {
	l, t := (*Link)(k), &k.turn
	if t.due && t.err == nil {
		l.dispatch()
	}
	switch {
	case t.err == nil:
		batches.Put(l.Batch)
		l.Batch = nil
		return t.unconfirmed && (t.plan != Park || !t.askedPeer)
	case errors.Is(t.err, errDetached):
		l.Sock.Detach()
		go l.runDetached()
	case l.closesAtOnce():
		l.Sock.Drive(nil)
		l.close(false)
	default:
		l.Sock.Detach()
		go l.close(true)
	}
	return false
}

// dispatch writes what the codec has produced, and learns how to wait.
func (l *Link) dispatch() {
	t := &l.turn
	defer panics.Catch(l.fail)
	for t.err == nil {
		l.Batch.Flush()
		if l.Locked(l.plan); t.plan != Consume {
			l.Batch.Flush()
			return
		}
		l.fail(l.consume())
	}
}

func (l *Link) plan() {
	t := &l.turn
	if t.received > 0 {
		l.noteInput(t.received)
		l.lastInput, t.received = t.now, 0
	}
	l.closeIfRetired()
	if t.plan, t.err = Read, l.cause; t.err == nil && l.codec != nil {
		t.plan, t.err = l.codec.Plan()
	}
	if l.parked = t.plan == Park; l.parked {
		l.Sock.Rest()
	}
	if l.chargeUnread(l.parked && !t.eof); l.Sock.Blocked() {
		l.charge() // crypto/tls writes as it reads, to answer a KeyUpdate
	}
}

// Detach returns the error with which an Owner has f run on a goroutine, where it
// may use the socket and wait. Turns go on once it has succeeded.
func (l *Link) Detach(f func() error) error {
	l.turn.detached = f
	return errDetached
}

func (l *Link) runDetached() {
	t := &l.turn
	l.flush(l.Batch)
	if crash := panics.Guard(func() { t.err = t.detached() }); crash != nil {
		t.err = crash
	}
	if t.detached = nil; t.err != nil {
		l.close(true)
	} else {
		l.Sock.Drive((*task)(l))
	}
}

// HoldInput follows Consume. It charges for the input that is left, and for an
// unfinished head that the codec holds.
func (l *Link) HoldInput(partial int, progress bool) {
	if l.Sock.Shelve(); l.charges.receive == 0 { // thousands of these may each be inside a frame
		l.Sock.Rest()
	}
	l.turn.input.Set(l.Sock.Pinned(), partial, progress)
}

// AllowPipe lets each later read put up to n bytes in a pipe.
func (l *Link) AllowPipe(n int) { l.turn.pipeRoom = n }

// Piped returns the pipe that the last read has filled, if any. It is there for one
// call of Consume.
func (l *Link) Piped() (p stream.Pipe) {
	if t := &l.turn; t.piped != nil {
		p, t.piped = t.piped, nil
	}
	return p
}

// SetAlarm causes a turn after d, unless an alarm is set already.
func (l *Link) SetAlarm(d time.Duration) {
	if t := &l.turn; t.alarm == 0 {
		t.alarm, t.timer = poll.Now()+d, time.AfterFunc(d, l.Sock.Wake)
	}
}

func (l *Link) ClearAlarm() {
	if t := &l.turn; t.alarm != 0 {
		t.timer.Stop()
		t.alarm, t.timer = 0, nil
	}
}

// Overdue reports whether the alarm has rung.
func (l *Link) Overdue() bool { return l.turn.alarm != 0 && poll.Now() >= l.turn.alarm }

// Peer returns what was last seen of the peer while the reader was parked.
func (l *Link) Peer() poll.PeerState { return l.turn.peer }

// EOF reports whether the peer's FIN has been read.
func (l *Link) EOF() bool { return l.turn.eof }
