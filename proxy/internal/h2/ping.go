package h2

import (
	"time"

	"github.com/splitproxy/splitproxy/proxy/internal/poll"
	"github.com/splitproxy/splitproxy/proxy/internal/stream"
)

// A backend that pings on a quiet connection keeps its streams from an ingress's
// read timeout. Through us the connection is shared, and seldom quiet. So we learn
// the backend's period, and ping its streams' clients as often, while it is alive.
// All of this runs under the link's lock.

// minPingPeriod is the least silence before a ping that is meant as a keepalive.
// One that comes sooner measures the bandwidth.
const minPingPeriod = 500 * time.Millisecond

// pings is the client role's record of that. Its times are by poll.Now.
type pings struct {
	period, passed time.Duration
	requested      time.Duration // when we first wrote after the last read, or zero
}

func (c *Conn) notePing() {
	if c.client == nil {
		return
	}
	p := &c.client.pings
	if quiet := poll.Now() - max(c.link.LastInput(), p.requested); quiet >= minPingPeriod && (p.period == 0 || quiet < p.period) {
		p.period = quiet
	}
}

// passPings follows each read.
func (c *Conn) passPings() {
	p, heard := &c.client.pings, c.link.LastInput()
	if heard > p.requested {
		p.requested = 0
	}
	if p.period == 0 || heard-p.passed < p.period*3/4 {
		return
	}
	p.passed = heard
	for _, s := range c.streams {
		c.link.Batch.Sent(s.handler, s, 0)
	}
}

// KeepAlive pings a client, inside this stream (rule 3).
func (s *Stream) KeepAlive(b *stream.Batch) {
	c := s.conn
	c.link.Locked(func() {
		if c.client != nil || s.done || !c.link.Drained() {
			return
		}
		if now := poll.Now(); c.pinged == 0 || now-c.pinged >= minPingPeriod/2 {
			c.pinged = now
			_ = c.framer.WritePing(false, [8]byte{})
			c.link.Wrote(b)
		}
	})
}
