package relay

import (
	"cmp"
	"errors"

	"golang.org/x/net/http2"
	"google.golang.org/grpc/codes"

	"github.com/splitproxy/splitproxy/proxy/internal/fault"
	"github.com/splitproxy/splitproxy/proxy/internal/grpcwire"
	"github.com/splitproxy/splitproxy/proxy/internal/h2"
)

// maxAttempts is enough to step over several connections that retire together.
const maxAttempts = 5

// primePath is a method that no backend implements.
const primePath = "/splitproxy.Pool/Prime"

// connect finds the call a backend stream, now or later.
func (c *call) connect(b *h2.Batch) {
	if c.relay.Pool.Offer(func(conn *h2.Conn) bool { return c.open(b, conn) }) {
		return
	}
	var err error
	if c.leave, err = c.relay.Pool.Wait(c); err != nil {
		c.fail(b, fault.Unreachable)
	}
}

// open reports whether the call needs to look no further.
func (c *call) open(b *h2.Batch, conn *h2.Conn) bool {
	replay := c.replay
	bodiless := c.requestEnded && replay.body.Len() == 0
	s, err := conn.Open(b, primer(replay.headers), replay.headers, bodiless, c)
	if errors.Is(err, h2.ErrUnavailable) {
		return false
	}
	if err != nil {
		c.fail(b, fault.LargeRequest)
		return true
	}
	c.backend, c.resent = s, replay.credited
	c.attempts++
	remaining := replay.body.Len()
	for p := range replay.body.All() {
		remaining -= len(p)
		s.WriteData(b, p, c.requestEnded && remaining == 0)
	}
	if !replay.add(nil, true) {
		c.dropReplay()
	}
	return true
}

// primer returns the call that must open a new connection ahead of this one, if
// any. cmux closes a connection whose first request is not exactly
// application/grpc, and the user's own call may be neither changed nor repeated.
func primer(fields h2.Fields) h2.Fields {
	if fields.Get("content-type") == grpcwire.Native {
		return nil
	}
	return h2.Fields{
		{Name: ":method", Value: "POST"},
		{Name: ":scheme", Value: cmp.Or(fields.Get(":scheme"), "http")},
		{Name: ":path", Value: primePath},
		{Name: ":authority", Value: "localhost"},
		{Name: "content-type", Value: grpcwire.Native},
		{Name: "te", Value: "trailers"},
	}
}

// retry follows proof that the backend did not run the call. If we no longer
// hold the request, the same proof lets the client send it again.
func (c *call) retry(b *h2.Batch) {
	if c.replay == nil || c.attempts == maxAttempts {
		c.decide(codes.Unavailable)
		c.client.Reset(b, http2.ErrCodeRefusedStream)
		return
	}
	c.relay.Retries.Inc()
	c.connect(b)
}

// Offer implements pool.Waiter.
func (c *call) Offer(conn *h2.Conn) (done bool) {
	c.interrupt(func(b *h2.Batch) {
		if done = c.leave == nil || c.open(b, conn); done {
			c.leave = nil
		}
	})
	return done
}

// Fail implements pool.Waiter.
func (c *call) Fail(error) {
	c.interrupt(func(b *h2.Batch) {
		if c.leave != nil {
			c.fail(b, fault.Unreachable)
		}
	})
}

// Evict implements budget.Owner. A call that has been sent loses only its retry.
func (c *call) Evict() {
	c.interrupt(func(b *h2.Batch) {
		if c.leave != nil {
			c.fail(b, fault.BufferBudget)
		}
		c.dropReplay()
	})
}

// displace ends a call whose share of the message budget has gone to another.
func (c *call) displace() {
	c.interrupt(func(b *h2.Batch) {
		if !c.decided {
			c.fail(b, fault.MessageBudget)
		}
	})
}

// interrupt acts on the call from a goroutine that is no connection's reader.
func (c *call) interrupt(act func(*h2.Batch)) {
	var b h2.Batch
	c.mu.Lock()
	act(&b)
	c.mu.Unlock()
	b.Flush()
}

func (c *call) stopWaiting() {
	if c.leave != nil {
		c.leave()
		c.leave = nil
	}
}

func (c *call) dropReplay() {
	if c.replay != nil {
		c.replay.free()
		c.replay = nil
	}
}
