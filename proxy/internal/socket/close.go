package socket

import (
	"time"
)

const (
	// A peer's kernel acknowledges bytes that its program has yet to read. We
	// allow for a reader this slow, in bytes a second, and a buffer this large.
	slowReader    = 100_000
	maxPeerBuffer = 6 << 20
	// So few bytes leave in the first flight.
	shortReply = 14 << 10
)

// Cork holds back the partial packet of later writes, so that the FIN can travel
// with it. The peer then cannot close first, which keeps TIME_WAIT off its side
// (rule 6). A close must follow.
func (c *Conn) Cork() { c.corked.Store(true) }

// CloseWrite tells the peer that nothing more will be sent.
func (c *Conn) CloseWrite() {
	if c.TLS != nil {
		_ = c.TLS.CloseWrite()
	}
	c.SendFIN()
}

// Brief reports whether all that was ever written leaves in the first flight, so
// that a close behind it cannot destroy it.
func (c *Conn) Brief() bool { return c.Direct() && c.written.Load() <= shortReply }

func (c *Conn) Written() int64 { return c.written.Load() }

// ReadingTime returns how long a slow peer may need for n bytes that its kernel has taken.
func ReadingTime(n int64) time.Duration {
	return time.Duration(min(n, maxPeerBuffer)) * time.Second / slowReader
}

// Close never writes, so it never waits. If some of what was written is lost, it aborts.
func (c *Conn) Close() error {
	c.Shut(c.Blocked() || c.Err() != nil)
	return nil
}

// Abort closes with RST, which no peer can mistake for the end of a body.
func (c *Conn) Abort() { c.Shut(true) }
