package link

import (
	"errors"
	"net"
	"time"

	"github.com/splitproxy/splitproxy/proxy/internal/panics"
	"github.com/splitproxy/splitproxy/proxy/internal/stream"
)

// lastWriteTimeout is for an alert or a GOAWAY that a goroutine has yet to write.
const lastWriteTimeout = 100 * time.Millisecond

// retirement is how far a client has been asked to leave.
type retirement uint8

const (
	serving retirement = iota
	retiring
	closingWhenIdle
)

func (l *Link) Close() error {
	l.Locked(func() { l.Stop(stream.ErrClosed) })
	return l.Sock.Close()
}

// Abort is Close with RST, which also drops what the kernel holds.
func (l *Link) Abort(cause error) {
	l.Locked(func() { l.Stop(cause) })
	l.Sock.Abort()
}

// Retire asks the client to stop using the connection, as soon as that is safe.
func (l *Link) Retire() { l.retire(retiring) }

// CloseWhenIdle is Retire, and then a bare FIN the moment that no request is
// under way (rule 7).
func (l *Link) CloseWhenIdle() { l.retire(closingWhenIdle) }

func (l *Link) retire(to retirement) {
	l.Act(func(b *stream.Batch) {
		if l.retirement = max(l.retirement, to); l.codec != nil {
			l.codec.OnRetire(b)
		}
		l.closeIfRetired()
	})
}

// Retiring reports whether the client has been asked to leave. It is called under the lock.
func (l *Link) Retiring() bool { return l.retirement != serving }

func (l *Link) closeIfRetired() {
	if l.retirement == closingWhenIdle && l.idle() {
		l.Stop(stream.ErrClosed)
		if l.codec == nil { // which may be a handshake, and have no turns
			_ = l.Sock.Close()
		}
	}
}

func (l *Link) idle() bool { return (l.codec == nil || l.codec.Idle()) && l.Drained() }

// Idle reports whether the client has all that it asked for.
func (l *Link) Idle() (idle bool) {
	l.Locked(func() { idle = l.Sock.Err() != nil || l.idle() && l.Sock.Undelivered() == 0 })
	return idle
}

// Stalled reports whether the link holds its place without being served, and
// since when it has been silent, by poll.Now.
func (l *Link) Stalled() (since time.Duration, stalled bool) {
	l.Locked(func() {
		since = max(l.lastInput, l.charges.advanced)
		stalled = !l.Stopped() && (l.codec == nil || l.codec.Stalled())
	})
	return since, stalled
}

// closesAtOnce reports whether close would not wait, and so needs no goroutine.
func (l *Link) closesAtOnce() (atOnce bool) {
	if l.turn.eof {
		l.Locked(func() { atOnce = l.idle() && l.role == Client && l.Sock.Brief() })
	}
	return atOnce || l.Linger == 0 && l.Sock.Direct() || errors.Is(l.turn.err, net.ErrClosed)
}

// close ends the streams, then the socket and the charges, and tells the owner.
func (l *Link) close(mayWait bool) {
	var cause error
	l.ClearAlarm()
	l.Locked(func() {
		l.Stop(l.turn.err)
		cause = l.cause
	})
	l.guard(func() {
		if l.codec != nil {
			cause = l.codec.Finish(cause)
		}
	})
	l.flush(l.Batch)
	l.Locked(l.send)
	l.guard(func() { l.closeSocket(mayWait) })
	l.Sock.Shut(false)
	l.Locked(func() {
		if l.closeCharges(); panics.Is(l.Sock.Err()) {
			l.Stop(l.Sock.Err())
		}
		if panics.Is(l.cause) {
			cause = l.cause
		}
	})
	batches.Put(l.Batch)
	_, _ = l.owner.Advance(cause)
}

func (l *Link) guard(f func()) {
	if crash := panics.Guard(f); crash != nil {
		l.Locked(func() { l.Stop(crash) })
	}
}

// closeSocket does not destroy what a client has yet to read (rule 6).
func (l *Link) closeSocket(mayWait bool) {
	l.Sock.Discard(len(l.Sock.Buffered()))
	l.HoldInput(0, false)
	switch {
	case mayWait && l.Linger > 0:
		l.Sock.Linger(l.Linger)
	case mayWait && !l.Sock.Direct():
		l.Sock.AwaitDelivery(lastWriteTimeout)
	}
	_ = l.Sock.Close()
}
