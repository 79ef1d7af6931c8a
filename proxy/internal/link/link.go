// Package link owns one connection: its lock, its output, what it is charged, its
// first error, its panics and its close. A [Codec] adds the protocol, and nothing else.
//
// The connection's reader gives the link turns. In each it reads, has the codec
// consume, flushes what that produced, and asks the codec how to wait. Any other
// goroutine may write to the link, inside [Link.Locked].
package link

import (
	"sync"
	"time"

	"github.com/splitproxy/splitproxy/proxy/internal/budget"
	"github.com/splitproxy/splitproxy/proxy/internal/panics"
	"github.com/splitproxy/splitproxy/proxy/internal/poll"
	"github.com/splitproxy/splitproxy/proxy/internal/socket"
	"github.com/splitproxy/splitproxy/proxy/internal/stream"
)

// Codec is a protocol on a link. None of its methods may wait.
type Codec interface {
	// Consume takes what it can of the socket's buffered bytes. It is also called
	// after Unpark, when the alarm is due, and at other times. With
	// stream.ErrHandover it gives the link back to its Owner.
	Consume() error
	// OnEOF is told of the peer's FIN. If it returns nil, the codec must park.
	OnEOF() error

	// The rest are called under the lock.

	// Plan follows Consume and the flush of what that produced.
	Plan() (Plan, error)
	// OnWrite follows each flush, and each part of the backlog that leaves.
	OnWrite(*stream.Batch)
	// OnProgress reports that the peer has taken bytes that only the kernel still held.
	OnProgress(*stream.Batch)
	// OnRetire asks the client to stop using the connection.
	OnRetire(*stream.Batch)
	// Idle reports whether no request is under way.
	Idle() bool
	// Stalled reports whether the connection has carried no request, or waits only
	// for its client to finish one.
	Stalled() bool
	// Finish closes the streams, and returns why the connection ended.
	Finish(cause error) error
}

// Owner decides what a link does whenever no codec has it. It is called for new input
// and for the alarm, until it returns a codec or fails, and again after a handover. Its
// last call has the reason why the link has closed, which is otherwise nil.
type Owner func(closed error) (Codec, error)

type Role uint8

const (
	// Client is a peer that has connected to us.
	Client Role = iota
	// Backend is one that we have dialled.
	Backend
)

var batches = sync.Pool{New: func() any { return new(stream.Batch) }}

type Link struct {
	Sock   *socket.Conn
	Budget *budget.Budget
	// Batch belongs to the reader, which has one only during a turn.
	Batch *stream.Batch
	// Out is under the lock. Whoever adds to it calls Wrote.
	Out socket.Buffer
	// Linger is how long a client may go on sending after our close. It is for the reader.
	Linger time.Duration
	// Wide has the next read take up to socket.WideRead. It is for the reader.
	Wide bool

	role  Role
	owner Owner
	turn  turn

	mu         sync.Mutex
	codec      Codec // changed only by the reader
	cause      error // set once the link is to end
	dirty      bool  // some Batch will flush Out
	parked     bool
	retirement retirement
	lastInput  time.Duration // by poll.Now
	charges    charges
}

// Init comes before any other method.
func (l *Link) Init(sock *socket.Conn, b *budget.Budget, role Role) {
	l.Sock, l.Budget, l.role, l.lastInput = sock, b, role, poll.Now()
	l.Batch = batches.Get().(*stream.Batch)
	l.openCharges()
}

// Start has the link read until it ends.
func (l *Link) Start(owner Owner) {
	l.owner = owner
	l.Sock.Drive(l)
}

// Run is Start for a link that keeps one codec. closed is told why it ended.
func (l *Link) Run(codec Codec, closed func(error)) {
	l.Locked(func() { l.codec = codec })
	l.Start(func(err error) (Codec, error) {
		if err != nil {
			closed(err)
		}
		return nil, stream.ErrHandover // there is no other codec
	})
}

// Locked runs f under the link's lock, which nothing else takes. A panic in f
// ends this link, whoever the caller is, and Locked returns as if f had.
func (l *Link) Locked(f func()) {
	l.mu.Lock()
	defer l.unlock()
	f()
}

func (l *Link) unlock() {
	if value := recover(); value != nil {
		crash := panics.New(value)
		_ = l.Sock.Fail(crash) // it may have lost bytes, so no more may follow
		l.Stop(crash)
	}
	l.mu.Unlock()
}

// Act is Locked for a goroutine that has no Batch of its own.
func (l *Link) Act(f func(*stream.Batch)) {
	b := batches.Get().(*stream.Batch)
	defer batches.Put(b)
	b.Run(func(*stream.Batch) { l.Locked(func() { f(b) }) }, l.crashed)
}

func (l *Link) crashed(_ *stream.Batch, crash error) { l.Locked(func() { l.Stop(crash) }) }

// Stop has the reader end the link. The first cause stands, unless a panic follows
// it. This and the methods below are called under the lock.
func (l *Link) Stop(cause error) {
	if l.cause == nil || panics.Is(cause) && !panics.Is(l.cause) {
		l.cause = cause
		l.Sock.Wake()
	}
}

func (l *Link) Stopped() bool { return l.cause != nil }

// Unpark gives a parked codec a turn.
func (l *Link) Unpark() {
	if l.parked {
		l.parked = false
		l.Sock.Wake()
	}
}

// LastInput returns when bytes last arrived, or the link began, by poll.Now.
func (l *Link) LastInput() time.Duration { return l.lastInput }

// What follows runs under the lock, unless it takes the lock itself.
// That includes encryption and the system call, neither of which waits.

// Wrote makes sure that what was just added to Out will be sent.
func (l *Link) Wrote(b *stream.Batch) {
	if !l.dirty {
		l.dirty = true
		b.Wrote(l)
	}
}

// PutOff reports whether a write had better wait for a turn of its own, and arranges
// that. When one event goes to thousands of watches, the replies behind it on the
// backend's connection then wait only for it to be read.
func (l *Link) PutOff(b *stream.Batch) bool {
	if !b.Crowded() || l.dirty || l.role != Client || l.Budget.Tight() {
		return false
	}
	l.Sock.WakeLater()
	return true
}

// Append adds p to Out. What would outgrow the pooled buffer goes at once, as does
// a large p, with no copy. So this is for a connection that carries one stream.
func (l *Link) Append(p []byte) {
	large := len(p) >= socket.FullOutput/2
	if large || len(l.Out.Bytes)+len(p) > socket.FullOutput {
		l.send()
	}
	if large {
		l.noteOutput(len(p))
		l.Sock.Write(p)
	} else {
		_, _ = l.Out.Write(p)
	}
}

func (l *Link) Flush(b *stream.Batch) {
	l.Locked(func() {
		l.dirty = false
		l.send()
		l.afterWrite(b)
	})
}

func (l *Link) send() {
	if len(l.Out.Bytes) > 0 {
		l.noteOutput(len(l.Out.Bytes))
		l.Sock.Write(l.Out.Bytes)
		l.Out.Free()
	}
}

// afterWrite finds a failure, which a write leaves with the socket.
func (l *Link) afterWrite(b *stream.Batch) {
	switch err := l.Sock.Err(); {
	case err != nil && l.role == Backend && !panics.Is(err):
		// What it sent before is read first, such as an early reply or a GOAWAY.
		l.Sock.Wake()
	case err != nil:
		l.Stop(err)
	case l.codec != nil:
		l.codec.OnWrite(b)
		l.closeIfRetired()
	}
	if l.charges.unmeasured >= budget.Unmeasured {
		l.measure()
	}
	l.charge()
}

// Drained reports whether the kernel has everything, and has room for more.
func (l *Link) Drained() bool {
	return len(l.Out.Bytes) == 0 && !l.Sock.Blocked() && l.Sock.Err() == nil
}

func (l *Link) onDrain(b *stream.Batch) {
	l.Advance()
	l.afterWrite(b)
}
