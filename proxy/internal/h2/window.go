package h2

import (
	"time"

	"golang.org/x/net/http2"

	"github.com/splitproxy/splitproxy/proxy/internal/budget"
	"github.com/splitproxy/splitproxy/proxy/internal/poll"
	"github.com/splitproxy/splitproxy/proxy/internal/stream"
)

const (
	maxWindow = 1<<31 - 1
	// initialWindow is the protocol's default, and where our stream windows start.
	initialWindow = 1<<16 - 1
	// loneStreamWindow lets a sender next door write while we read.
	loneStreamWindow = 128 << 10
	// maxStreamWindow carries 1 GB/s over a round trip of 1 ms.
	maxStreamWindow = 1 << 20
	// connWindow only has to stay out of the way: stream windows bound memory.
	connWindow = 16 << 20
	// backendConnWindow bounds what arrives before narrowWindow takes hold.
	backendConnWindow = 2 << 20
	// narrowWindow lets every call hold a little, within the budget's ceiling.
	narrowWindow = 1 << 10

	// A window grows if a quarter of it passes in this time. A watch that trickles
	// for hours never borrows from the budget.
	growthPeriod = 100 * time.Millisecond
	growthFactor = 4
)

// recvWindow is what a peer may still send us. At all times,
// size = available + owed + the bytes that we have taken and not yet released.
type recvWindow struct {
	size      int32
	available int32
	owed      int32
}

// take accounts for n received bytes, if the peer was allowed to send them.
func (w *recvWindow) take(n int) bool {
	if n > int(w.available) {
		return false
	}
	w.available -= int32(n)
	return true
}

// release marks n taken bytes as gone from our memory.
func (w *recvWindow) release(n int) { w.owed += int32(n) }

// due reports whether enough is owed to be worth a frame.
func (w *recvWindow) due() bool { return w.owed > w.size/4 }

// settle returns the increment for a WINDOW_UPDATE.
func (w *recvWindow) settle() uint32 {
	increment := w.owed
	w.available += increment
	w.owed = 0
	return uint32(increment)
}

// streamWindow is a recvWindow that grows while its stream is fast.
type streamWindow struct {
	recvWindow
	settled time.Duration // by poll.Now; smaller than a time.Time
}

func newStreamWindow() streamWindow {
	return streamWindow{recvWindow: recvWindow{size: initialWindow, available: initialWindow}}
}

// resize moves the window towards limit, before it is settled. It shrinks by
// keeping back what is owed, and grows if its bytes leave as fast as they come.
// The first update has nothing to be timed against, and qualifies.
func (w *streamWindow) resize(growth *budget.Slots, limit int32, now time.Duration) {
	fast := w.settled == 0 || now-w.settled < growthPeriod
	w.settled = now
	keepingUp := w.size-w.available-w.owed <= w.size/4
	change := max(min(w.size*growthFactor, limit)-w.size, -w.owed)
	if change < 0 {
		growth.Free(int(-change))
	} else if change == 0 || !fast || !keepingUp || !growth.Take(int(change)) {
		return
	}
	w.size += change
	w.owed += change
}

// close returns what resize took.
func (w *streamWindow) close(growth *budget.Slots) {
	if w.size > initialWindow {
		growth.Free(int(w.size - initialWindow))
	}
}

// path decides how wide a connection's stream windows may be. What a window
// admits beyond the need of the round trip only waits in the socket, in front of
// the small messages that share it.
type path struct {
	roundTrip   time.Duration // measured when a window first needs it
	measured    bool
	sharedUntil time.Duration // by poll.Now
}

// carriedSmall notes a stream that ended without ever needing more window.
func (p *path) carriedSmall(now time.Duration) { p.sharedUntil = now + growthPeriod }

// windowLimit carries 1 GB/s, which is a byte for each nanosecond.
func (p *path) windowLimit(now time.Duration) int32 {
	least := int64(loneStreamWindow)
	if now < p.sharedUntil {
		least = initialWindow
	}
	return int32(min(max(p.roundTrip.Nanoseconds(), least), maxStreamWindow))
}

// What follows runs under the link's lock.

func (s *Stream) release(b *stream.Batch, n int) {
	if s.done || s.in == inEnded {
		return
	}
	c := s.conn
	switch s.recvWindow.release(n); {
	case c.client != nil && c.client.narrowed: // the backend could never send enough to be due
	case !s.recvWindow.due():
		return
	default:
		if !c.path.measured {
			c.path.roundTrip, c.path.measured = c.link.Sock.RoundTrip(), true
		}
		now := poll.Now()
		s.recvWindow.resize(c.link.Budget.Growth, c.path.windowLimit(now), now)
	}
	if increment := s.recvWindow.settle(); increment > 0 {
		_ = c.framer.WriteWindowUpdate(s.id, increment)
		c.link.Wrote(b)
	}
}

// fitWindows slows a backend while the budget is short. It narrows the window
// of every stream, and not the connection's, so that each call still moves as fast
// as its client reads. Our own count stays wide, for the bytes already on their way.
func (c *Conn) fitWindows(b *stream.Batch) {
	if c.client == nil || c.client.narrowed == c.link.Budget.Short() {
		return
	}
	window := uint32(initialWindow)
	if c.client.narrowed = !c.client.narrowed; c.client.narrowed {
		window = narrowWindow
	}
	_ = c.framer.WriteSettings(http2.Setting{ID: http2.SettingInitialWindowSize, Val: window})
	c.link.Wrote(b)
	for _, s := range c.streams {
		s.release(b, 0)
	}
}
