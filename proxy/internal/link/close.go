package link

import (
	"cmp"
	"time"

	"github.com/splitproxy/splitproxy/proxy/internal/panics"
	"github.com/splitproxy/splitproxy/proxy/internal/poll"
	"github.com/splitproxy/splitproxy/proxy/internal/socket"
	"github.com/splitproxy/splitproxy/proxy/internal/stream"
)

const (
	// lastWriteTimeout is for an alert or a GOAWAY that a goroutine has yet to write.
	lastWriteTimeout = 100 * time.Millisecond
	// A client that has bytes to take may pause for this many times its patience.
	maxPauses = 12
)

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
		if stalled = l.Sock.Brief(); !l.Stopped() { // one that lingers has had its reply
			stalled = l.codec == nil || l.codec.Stalled()
		}
	})
	return since, stalled
}

// closing is the reader's state once the link has stopped. Its times are by poll.Now.
type closing struct {
	began, moved time.Duration
	undelivered  int
}

// close takes each turn of a link that has stopped, and reports whether it was the last.
func (l *Link) close() (over bool) {
	if l.turn.closing.began == 0 {
		l.fail(panics.Guard(l.finish))
	}
	over = true
	if l.fail(panics.Guard(func() { over = !l.lingers() })); over {
		l.release()
	}
	return over
}

// finish ends the streams, and sends the last bytes.
func (l *Link) finish() {
	t := &l.turn
	t.plan, t.closing = Read, closing{began: t.now, moved: t.now}
	l.ClearAlarm()
	l.Locked(func() {
		if l.cause = cmp.Or(l.cause, t.err); l.codec != nil {
			if explained := l.codec.Finish(l.cause); !panics.Is(l.cause) {
				l.cause = explained
			}
		}
	})
	l.Batch.Run((*stream.Batch).Deliver, l.crashed)
	l.Locked(l.send)
	l.Sock.Discard(len(l.Sock.Buffered()))
	if l.HoldInput(0, false); l.Linger > 0 {
		l.Sock.SendFIN()
	}
}

// lingers reports whether the close must wait. To close before the client does would
// answer its next byte with RST, which can destroy a reply that it has yet to read (rule 6).
func (l *Link) lingers() bool {
	sock, c, now := l.Sock, &l.turn.closing, l.turn.now
	undelivered := sock.Backlog()
	if l.Linger > 0 && !sock.Brief() {
		undelivered = sock.Undelivered()
	}
	if undelivered != c.undelivered {
		c.undelivered, c.moved = undelivered, now
	}
	until, patience, pause := now, l.Linger+socket.ReadingTime(sock.Written()), max(l.Linger, lastWriteTimeout)
	if !sock.HalfCloses() {
		pause /= 10
	}
	switch {
	case l.turn.shut || sock.Err() != nil || panics.Is(l.turn.err):
	case l.Linger == 0:
		if undelivered > 0 && !sock.Direct() {
			until = c.began + lastWriteTimeout
		}
	case undelivered > 0 && sock.Peer() != poll.PeerReset:
		until = c.moved + maxPauses*patience
	case undelivered > 0 || l.turn.eof:
	case sock.HalfCloses():
		until = c.began + patience
	default: // it may be waiting for the close, so we stay only while it keeps sending
		until = min(max(l.lastInput, c.moved)+pause, c.moved+l.Linger)
	}
	if l.ClearAlarm(); until > now {
		l.SetAlarm(min(until-now, pause))
	}
	return until > now
}

// release closes the socket and tells the owner. What the peer never took is
// dropped, or the kernel would keep it uncharged.
func (l *Link) release() {
	l.Sock.Drive(nil)
	lost := l.turn.closing.undelivered > 0 || l.Sock.Err() != nil || l.Linger == 0 && l.Sock.Blocked()
	l.fail(panics.Guard(func() { l.Sock.Shut(lost) }))
	var cause error
	l.Locked(func() {
		l.closeCharges()
		l.Stop(l.turn.err)
		l.Stop(l.Sock.Err()) // either may be a panic
		cause = l.cause
	})
	tell := func() { _, _ = l.owner(cause) }
	if cause = panics.Guard(tell); cause != nil { // only the owner can log that
		_ = panics.Guard(tell)
	}
}
