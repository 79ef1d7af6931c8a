package relay

import (
	"errors"
	"sync"

	"golang.org/x/net/http2"
	"google.golang.org/grpc/codes"

	"github.com/splitproxy/splitproxy/proxy/internal/budget"
	"github.com/splitproxy/splitproxy/proxy/internal/fault"
	"github.com/splitproxy/splitproxy/proxy/internal/grpcwire"
	"github.com/splitproxy/splitproxy/proxy/internal/h2"
	"github.com/splitproxy/splitproxy/proxy/internal/observe"
)

// call is the h2.Handler of both of its streams. Events from the stream of an
// earlier attempt match neither, and are ignored.
type call struct {
	relay   *Relay
	client  *h2.Stream
	record  observe.Request
	counted bool // holds one of relay.Calls

	mu       sync.Mutex
	backend  *h2.Stream      // nil between attempts, and after the call is decided
	replay   *replay         // nil once the call can no longer be sent again
	leave    func()          // set while it waits for a connection
	messages *messageCharges // nil off the message path
	timeout  string

	// The client is credited for a byte when it first leaves for a backend.
	// A retry sends this many bytes that have been credited already.
	resent int

	attempts     uint8
	requestEnded bool
	answered     bool // the client has response headers
	decided      bool // the status is known
	code         codes.Code
}

func (r *Relay) newCall(client *h2.Stream, record observe.Request) *call {
	c := &call{relay: r, client: client, record: record, replay: newReplay()}
	if r.messages != nil {
		c.messages = newMessageCharges(r.messages, r.side, budget.OwnerFunc(c.displace))
	}
	client.Handle(c)
	return c
}

func (c *call) start(b *h2.Batch, end bool, refusal *fault.Fault) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case refusal != nil:
	case c.relay.Budget.Spent():
		refusal = fault.BufferBudget
	case c.relay.side == Entrance && !c.messages.admitMetadata(c.replay.headers):
		refusal = fault.MessageBudget
	}
	if refusal != nil {
		c.fail(b, refusal)
		return
	}
	c.requestEnded = end
	c.timeout = c.replay.prepare(c.relay.Budget, c)
	c.connect(b)
}

func (c *call) OnHeaders(b *h2.Batch, s *h2.Stream, fields h2.Fields, end bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch s {
	case c.client:
		// gRPC has no request trailers, and grpc-go answers them by closing
		// the connection that other calls share.
		c.forwardRequest(b, nil, true)
	case c.backend:
		if refusal := c.judgeResponse(fields, end); refusal != nil {
			c.fail(b, refusal)
			return
		}
		c.answered = true
		c.dropReplay()
		if end {
			c.decide(grpcwire.ParseStatus(fields.Get("grpc-status")))
		}
		c.client.WriteHeaders(b, fields, end)
	}
}

// judgeResponse applies the message path's limits to headers or trailers.
func (c *call) judgeResponse(fields h2.Fields, end bool) *fault.Fault {
	switch {
	case end && c.relay.side == Entrance:
		return c.relay.messages.refusalIn(fields)
	case !end && c.relay.side == Exit && !c.messages.admitMetadata(fields):
		return fault.MessageBudget
	}
	return nil
}

func (c *call) OnData(b *h2.Batch, s *h2.Stream, p []byte, end bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.decided || s != c.client && s != c.backend {
		s.Release(b, len(p))
		return
	}
	admitted := c.messages.admit(s == c.client, p)
	end = end && admitted == len(p)
	if s == c.client {
		c.forwardRequest(b, p[:admitted], end)
	} else {
		if end {
			c.decide(codes.Unknown)
		}
		c.client.WriteData(b, p[:admitted], end)
	}
	if admitted < len(p) {
		c.fail(b, fault.MessageBudget)
	}
}

func (c *call) forwardRequest(b *h2.Batch, p []byte, end bool) {
	c.requestEnded = end
	if c.backend != nil {
		c.backend.WriteData(b, p, end)
	}
	if c.replay != nil && !c.replay.add(p, c.backend != nil) {
		c.dropReplay()
	}
}

// OnSent returns credit only when bytes have left for the other side, so a slow
// reader slows its own writer and nobody else.
func (c *call) OnSent(b *h2.Batch, s *h2.Stream, n int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.backend == nil:
	case s == c.client:
		c.backend.Release(b, n)
	case s == c.backend:
		again := min(n, c.resent)
		c.resent -= again
		if c.replay != nil {
			c.replay.credited += n - again
		}
		c.client.Release(b, n-again)
	}
}

func (c *call) OnClose(b *h2.Batch, s *h2.Stream, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch s {
	case c.client:
		c.finish(b, err)
	case c.backend:
		c.backend = nil
		if errors.Is(err, h2.ErrRefused) {
			c.retry(b)
			return
		}
		f := fault.OfBackend(err)
		if f == fault.Lost && !c.relay.closed.Load() {
			c.relay.Observer.Lost("h2c", err)
		}
		c.fail(b, f)
	}
}

// decide fixes the call's status, and frees all that only an open call needs.
func (c *call) decide(code codes.Code) {
	c.decided, c.code, c.backend = true, code, nil
	c.dropReplay()
	c.stopWaiting()
	c.messages.free()
}

// abandon decides the call against the backend, which may still be running it.
func (c *call) abandon(b *h2.Batch, code codes.Code) {
	if c.backend != nil {
		c.backend.Reset(b, http2.ErrCodeCancel)
	}
	c.decide(code)
}

// fail ends the call with a status rather than a reset, which nginx would turn
// into a 502.
func (c *call) fail(b *h2.Batch, f *fault.Fault) {
	switch {
	case c.expired():
		f = fault.Expired
	case c.relay.closed.Load():
		f = fault.ShuttingDown
	}
	c.relay.Observer.Refused(f.Limit)
	c.abandon(b, f.Code)
	if c.answered {
		c.client.WriteHeaders(b, f.Trailers(), true)
	} else {
		c.client.WriteHeaders(b, f.TrailersOnly(), true)
	}
}

func (c *call) expired() bool { return grpcwire.Expired(c.timeout, c.record.Elapsed()) }

// finish runs once, when the client's stream closes.
func (c *call) finish(b *h2.Batch, err error) {
	switch {
	case err == nil:
	case errors.Is(err, h2.LimitBudget):
		c.relay.Observer.Refused(fault.BufferBudget.Limit)
		c.abandon(b, codes.ResourceExhausted)
	case errors.Is(err, h2.Reset(http2.ErrCodeRefusedStream)):
		c.abandon(b, codes.Unavailable)
	case c.expired():
		c.abandon(b, codes.DeadlineExceeded)
	default:
		c.abandon(b, codes.Canceled)
	}
	if c.counted {
		c.relay.Calls.Free(1)
	}
	c.record.End(observe.Result(c.code))
}
