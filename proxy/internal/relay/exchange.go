package relay

import (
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
	line unfinished

	mu      sync.Mutex
	relay   *Relay
	lane    *Lane
	pool    stream.Pool
	client  stream.Stream
	origin  *origin.Client
	record  observe.Request
	form    fault.Form
	timeout time.Duration

	backend           stream.Stream // nil between attempts, and once it has nothing more to do
	replay            *replay       // nil once the request can no longer be sent again
	leave             func()        // set while it waits for a connection
	outcome           outcome
	request, response grpcwire.Scanner

	// The client is credited for a byte when it first leaves for a backend.
	// A retry sends this many bytes that have been credited already.
	resent int32

	protocol        observe.Protocol
	attempts        uint8
	counted         bool // holds one of lane.Slots
	requestEnded    bool
	inLine          bool // of the unfinished
	protocolChanges bool // the request offers an upgrade, and so has no end
	hungUp          bool
	decided         bool // nothing more goes to either side
}

func (r *Relay) newExchange(s stream.Accepted, request stream.Request, route Route) *exchange {
	x := &exchange{
		relay: r, lane: route.Lane, pool: route.Pool, client: s, origin: route.Client,
		record: r.Observer.Begin(route.Client, route.Protocol, request.Head), protocol: route.Protocol, timeout: grpcwire.Never,
		requestEnded: request.End, protocolChanges: request.Head.Upgrade != "",
	}
	route.Lane.Policy.readRequest(x, request.Head)
	s.Handle((*fromClient)(x))
	return x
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
	x.standInLine(false, 0)
}

func (x *exchange) fail(b *stream.Batch, f *fault.Fault) {
	gone := f == fault.Gone && !x.expired()
	switch {
	case x.expired():
		f = fault.Expired
	case x.relay.closing.Load() && x.attempts == 0:
		f = fault.TooLate
	case x.relay.closing.Load():
		f = fault.ShuttingDown
	case x.attempts > 0:
		f = f.AfterSending()
	}
	x.relay.Observer.Refused(f.Limit)
	x.outcome.fault = f
	x.decide(b)
	switch {
	case !gone:
		x.lane.Policy.tell(x, b, f)
	case x.protocol == observe.GRPC && x.relay.Refusing():
		// Such a call has not run, and gRPC's clients and gateways send it elsewhere.
		x.client.Reset(b, stream.Refused)
	default:
		x.client.Reset(b, stream.Vanished)
	}
}

func (x *exchange) expired() bool {
	return x.timeout != grpcwire.Never && x.timeout <= x.record.Elapsed()
}
