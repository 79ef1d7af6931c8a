package relay

import (
	"errors"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/splitproxy/splitproxy/proxy/internal/fault"
	"github.com/splitproxy/splitproxy/proxy/internal/grpcwire"
	"github.com/splitproxy/splitproxy/proxy/internal/observe"
	"github.com/splitproxy/splitproxy/proxy/internal/origin"
	"github.com/splitproxy/splitproxy/proxy/internal/stream"
)

// exchange is one request and its response.
type exchange struct {
	relay    *Relay
	lane     *Lane
	pool     stream.Pool
	client   stream.Stream
	origin   *origin.Client
	record   observe.Request
	protocol observe.Protocol
	form     fault.Form
	timeout  time.Duration

	mu       sync.Mutex
	backend  stream.Stream // nil between attempts, and once it has nothing more to do
	replay   *replay       // nil once the request can no longer be sent again
	leave    func()        // set while it waits for a connection
	outcome  outcome
	response grpcwire.Scanner

	// The client is credited for a byte when it first leaves for a backend.
	// A retry sends this many bytes that have been credited already.
	resent int32

	attempts     uint8
	counted      bool // holds one of lane.Slots
	requestEnded bool
	hungUp       bool
	decided      bool // nothing more goes to either side
}

// fromClient and fromBackend are an exchange as the handler of each of its streams.
type (
	fromClient  exchange
	fromBackend exchange
)

func (r *Relay) newExchange(s stream.Accepted, request stream.Request, route Route, record observe.Request) *exchange {
	x := &exchange{
		relay: r, lane: route.Lane, pool: route.Pool, client: s, origin: route.Client,
		record: record, protocol: route.Protocol, timeout: grpcwire.Never, requestEnded: request.End,
	}
	if route.Lane.Policy.messages {
		x.timeout = grpcwire.Timeout(request.Head.Fields.Get("grpc-timeout"))
	} else {
		x.form = fault.FormFor(request.Head)
	}
	s.Handle((*fromClient)(x))
	return x
}

func (c *fromClient) lock() *exchange  { c.mu.Lock(); return (*exchange)(c) }
func (c *fromBackend) lock() *exchange { c.mu.Lock(); return (*exchange)(c) }

func (*fromClient) OnHead(*stream.Batch, stream.Stream, *stream.Head, bool) {}

func (c *fromClient) OnData(b *stream.Batch, _ stream.Stream, p []byte, end bool) {
	x := c.lock()
	defer x.mu.Unlock()
	x.forward(b, p, end)
}

func (x *exchange) forward(b *stream.Batch, p []byte, end bool) {
	if x.decided {
		x.client.Release(b, len(p))
		return
	}
	x.requestEnded = end
	x.outcome.bytesIn += int64(len(p))
	if x.backend != nil {
		x.backend.WriteData(b, p, end)
	}
	if x.replay != nil {
		x.replay.body.Append(p)
		x.chargeReplay()
	}
}

func (c *fromClient) OnTrailers(b *stream.Batch, _ stream.Stream, trailers stream.Fields) {
	x := c.lock()
	defer x.mu.Unlock()
	switch {
	case x.decided:
	case x.lane.Policy.messages:
		x.forward(b, nil, true)
	case x.backend != nil:
		x.backend.WriteTrailers(b, x.origin.Vet(trailers))
		x.dropReplay()
	case x.replay != nil:
		x.replay.trailers = x.origin.Vet(trailers).Clone()
		x.chargeReplay()
	}
}

// OnSent returns credit only when bytes have left for the other side, so a slow
// reader slows its own writer and nobody else.
func (c *fromClient) OnSent(b *stream.Batch, _ stream.Stream, n int) {
	x := c.lock()
	defer x.mu.Unlock()
	if x.backend != nil {
		x.backend.Release(b, n)
	}
}

func (c *fromClient) OnHangUp(b *stream.Batch, _ stream.Stream) {
	x := c.lock()
	defer x.mu.Unlock()
	x.hungUp, x.outcome.leftEarly = true, x.outcome.status == 0
	if x.backend != nil {
		x.backend.HangUp(b)
	}
}

func (c *fromClient) OnFault(b *stream.Batch, _ stream.Stream, err error) {
	x := c.lock()
	defer x.mu.Unlock()
	if !x.decided {
		x.fail(b, fault.OfRequest(err))
	}
}

func (c *fromClient) OnClose(b *stream.Batch, _ stream.Stream, err error) {
	x := c.lock()
	defer x.mu.Unlock()
	o := &x.outcome
	switch {
	case err == nil:
		x.backend = nil // a tunnel's last bytes may still be on their way to it
	case o.fault != nil:
	case errors.Is(err, stream.LimitBudget):
		x.relay.Observer.Refused(fault.BufferBudget.Limit)
		o.fault = fault.BufferBudget
	case x.expired():
		o.fault = fault.Expired
	case x.relay.closing.Load():
		o.fault = fault.ShuttingDown
	default:
		o.left = true
	}
	x.decide(b)
	if x.counted {
		x.lane.Slots.Free(1)
	}
	result := x.lane.Policy.name(o, x.protocol)
	x.record.End(observe.Ending{Result: result, BytesIn: o.bytesIn, BytesOut: o.bytesOut, Served: o.served(result)})
}

// A backend's events are ignored unless they come from the present attempt.

func (c *fromBackend) OnHead(b *stream.Batch, s stream.Stream, head *stream.Head, end bool) {
	x := c.lock()
	defer x.mu.Unlock()
	messages := x.lane.Policy.messages
	if s != x.backend || messages && head.Interim() {
		return
	}
	if !head.Interim() {
		if head.Version != stream.Local {
			x.record.Answered()
		}
		x.outcome.noteHead(head, x.protocol)
		if !messages {
			x.inspect(head)
		}
	}
	x.dropReplay()
	x.client.WriteHead(b, head, end)
	x.endResponse(b, end)
}

// inspect looks at a web response for what only the operator needs to know.
func (x *exchange) inspect(head *stream.Head) {
	if x.protocol == observe.GRPCWeb {
		x.outcome.grpcWeb = &grpcwire.WebStatus{Text: grpcwire.Is(head.Fields.Get("content-type"), grpcwire.WebText)}
	}
	// This is how Go's TLS servers, and Argo CD, answer plaintext.
	switch {
	case head.Status == http.StatusBadRequest && head.Version == stream.HTTP10:
		x.relay.SuspectTLS()
	case head.Status == http.StatusTemporaryRedirect && x.replay != nil:
		if to := head.Fields.Get("location"); strings.HasPrefix(to, "https://") && strings.HasSuffix(to, x.replay.head.Target) {
			x.relay.SuspectTLS()
		}
	}
}

func (c *fromBackend) OnData(b *stream.Batch, s stream.Stream, p []byte, end bool) {
	x := c.lock()
	defer x.mu.Unlock()
	if s != x.backend {
		s.Release(b, len(p))
		return
	}
	cut := false
	switch {
	case x.outcome.grpcWeb != nil:
		x.outcome.grpcWeb.Watch(p)
	case !x.lane.Policy.messages:
	case x.relay.closing.Load() && !end:
		p = p[:x.response.Finish(p)]
		cut = x.response.Between()
	default:
		x.response.Skip(p)
	}
	x.outcome.bytesOut += int64(len(p))
	x.client.WriteData(b, p, end)
	if x.endResponse(b, end); cut {
		x.fail(b, fault.ShuttingDown)
	}
}

func (c *fromBackend) OnTrailers(b *stream.Batch, s stream.Stream, trailers stream.Fields) {
	x := c.lock()
	defer x.mu.Unlock()
	switch {
	case s != x.backend:
	case x.relay.closing.Load() && !x.response.Between():
		x.fail(b, fault.ShuttingDown)
	default:
		x.outcome.noteStatus(trailers)
		x.client.WriteTrailers(b, trailers)
		x.endResponse(b, true)
	}
}

// endResponse lets go of a backend that has said all, unless a tunnel's other
// half is still open.
func (x *exchange) endResponse(b *stream.Batch, end bool) {
	if end && x.outcome.status != http.StatusSwitchingProtocols {
		x.backend = nil
		x.decide(b)
	}
}

func (c *fromBackend) OnSent(b *stream.Batch, s stream.Stream, n int) {
	x := c.lock()
	defer x.mu.Unlock()
	if s == x.backend {
		again := min(n, int(x.resent))
		x.resent -= int32(again)
		if x.replay != nil {
			x.replay.credited += n - again
		}
		x.client.Release(b, n-again)
	}
}

func (*fromBackend) OnHangUp(*stream.Batch, stream.Stream)       {}
func (*fromBackend) OnFault(*stream.Batch, stream.Stream, error) {}

func (c *fromBackend) OnClose(b *stream.Batch, s stream.Stream, err error) {
	x := c.lock()
	defer x.mu.Unlock()
	if s != x.backend {
		return
	}
	x.backend = nil
	switch {
	case err == nil: // a tunnel, whose client may still be reading
		x.decide(b)
	case !errors.Is(err, x.lane.Policy.retryOn) || !x.retry(b):
		x.lose(b, err)
	}
}

// lose ends a request whose backend has failed it.
func (x *exchange) lose(b *stream.Batch, err error) {
	f := fault.OfBackend(err)
	if x.hungUp && f.Limit == "" && !x.relay.closing.Load() {
		// The backend has taken the client's FIN for a disconnect.
		x.outcome.left = true
		x.decide(b)
		x.lane.Policy.tell(x, b, f)
		return
	}
	_, malformed := errors.AsType[*stream.Malformed](err)
	if (f == fault.Lost || malformed) && !x.relay.closing.Load() && x.outcome.status != http.StatusSwitchingProtocols {
		x.relay.Observer.Lost(x.lane.Policy.pool, err)
	}
	x.fail(b, f)
}

// decide frees all that only an open request needs, and abandons a backend that
// may still be running it.
func (x *exchange) decide(b *stream.Batch) {
	if x.backend != nil {
		x.backend.Reset(b, stream.Cancelled)
	}
	x.decided, x.backend = true, nil
	x.dropReplay()
	x.stopWaiting()
}

func (x *exchange) fail(b *stream.Batch, f *fault.Fault) {
	switch {
	case x.expired():
		f = fault.Expired
	case x.relay.closing.Load():
		f = fault.ShuttingDown
	case x.attempts > 0:
		f = f.AfterSending()
	}
	x.relay.Observer.Refused(f.Limit)
	x.outcome.fault = f
	x.decide(b)
	x.lane.Policy.tell(x, b, f)
}

func (x *exchange) expired() bool {
	return x.timeout != grpcwire.Never && x.timeout <= x.record.Elapsed()
}
