package link

import (
	"errors"
	"io"
	"net"
	"time"

	"github.com/splitproxy/splitproxy/proxy/internal/budget"
	"github.com/splitproxy/splitproxy/proxy/internal/panics"
	"github.com/splitproxy/splitproxy/proxy/internal/poll"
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
	closing  closing

	alarm time.Duration // by poll.Now, or zero for never
	timer *time.Timer

	due         bool // the codec has a part in this turn
	unconfirmed bool // bytes or a close may have come that no read has seen
	unusual     bool // a close or an error has come, or urgent data
	askedPeer   bool // since the last read
	eof, shut   bool // the peer has closed; we have
}

func (l *Link) Take(event poll.Event) (n int) {
	t := &l.turn
	defer panics.Catch(l.fail)
	if l.Batch == nil {
		l.Batch = batches.Get().(*stream.Batch)
	}
	t.now, t.due, t.shut = event.Time, event.Woken, event.Closed
	if event.Writable && l.Sock.Push() {
		l.Act(l.onDrain)
	}
	t.unusual = t.unusual || event.Unusual || l.Sock.Err() != nil
	t.unconfirmed = t.unconfirmed || event.Readable || l.Sock.Err() != nil
	switch {
	case t.shut:
		l.fail(net.ErrClosed)
	case !t.unconfirmed:
	case t.err != nil:
		return l.drop()
	case t.plan == Park:
		l.askPeer()
	default:
		n = l.read()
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
		t.peer, t.due = l.Sock.Peer(), true
	}
}

func (l *Link) read() int {
	t, before := &l.turn, len(l.Sock.Buffered())
	t.askedPeer = false
	switch more, err := l.Sock.ReadNow(l.Wide); {
	case err == nil:
		// After a read that has emptied the socket, the next would only return
		// EAGAIN, unless a close came with the data.
		t.due, t.unconfirmed = true, more || t.unusual
	case poll.WouldBlock(err):
		t.unconfirmed = false
	case errors.Is(err, io.EOF) && l.codec != nil:
		t.due, t.eof, t.unusual = true, true, true
		t.err = l.codec.OnEOF()
	default:
		t.err = err
	}
	return len(l.Sock.Buffered()) - before
}

// drop reads for a link that lingers.
func (l *Link) drop() int {
	t := &l.turn
	n, err := l.Sock.Drop()
	if t.unconfirmed, t.eof = n > 0, t.eof || errors.Is(err, io.EOF); n > 0 {
		l.Locked(func() { l.lastInput = t.now })
	}
	return n
}

// consume changes codec in place.
func (l *Link) consume() error {
	for {
		if l.codec == nil {
			codec, err := l.owner(nil)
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

func (l *Link) Settle() (again bool) {
	t := &l.turn
	if t.due && t.err == nil {
		l.dispatch()
	}
	if errors.Is(t.err, errDetached) {
		l.Sock.Detach()
		go l.runDetached()
		return false
	}
	over := t.err != nil && l.close()
	batches.Put(l.Batch)
	l.Batch = nil
	return !over && t.unconfirmed && (t.plan != Park || !t.askedPeer)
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
	l.Batch.Run((*stream.Batch).Deliver, l.crashed)
	l.fail(panics.Guard(func() { t.err = t.detached() }))
	t.detached = nil
	l.Sock.Drive(l)
}

// HoldInput follows Consume. It charges for the input that is left, and for an
// unfinished head that the codec holds.
func (l *Link) HoldInput(partial int, progress bool) {
	if l.Sock.Shelve(); l.charges.receive == 0 { // thousands of these may each be inside a frame
		l.Sock.Rest()
	}
	l.turn.input.Set(l.Sock.Pinned(), partial, progress)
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
