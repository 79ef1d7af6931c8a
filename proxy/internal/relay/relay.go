// Package relay pairs a client's stream with a backend's. It holds the only copy
// of admission, credit, retry, forwarded headers, error replies and the record of
// a request. It has no goroutine of its own: each connection's reader does the
// work for the bytes that it reads.
package relay

import (
	"cmp"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/splitproxy/splitproxy/proxy/internal/budget"
	"github.com/splitproxy/splitproxy/proxy/internal/fault"
	"github.com/splitproxy/splitproxy/proxy/internal/observe"
	"github.com/splitproxy/splitproxy/proxy/internal/origin"
	"github.com/splitproxy/splitproxy/proxy/internal/stream"
)

type Relay struct {
	Budget   *budget.Budget
	Observer *observe.Observer
	// SuspectTLS is called when a web reply looks like that of a server that wants TLS.
	SuspectTLS func()
	// IsGone reports whether an error of the backend's should leave the client with no reply.
	IsGone func(error) bool
	// Refusing reports whether the backend, and so the traffic ports, refuse connections.
	Refusing func() bool

	closing atomic.Bool
}

// Lane is what the requests of one kind share.
type Lane struct {
	Policy  *Policy
	Retries prometheus.Counter
	Slots   *Slots
	// Full refuses a request that finds no slot.
	Full *fault.Fault
}

type Route struct {
	Lane     *Lane
	Pool     stream.Pool
	Client   *origin.Client
	Protocol observe.Protocol
	// Refusal or Answer, a response with no body, takes the place of the backend's.
	Refusal *fault.Fault
	Answer  *stream.Head
}

// Start admits, records and forwards a client's request.
func (r *Relay) Start(b *stream.Batch, s stream.Accepted, request stream.Request, route Route) {
	x := r.newExchange(s, request, route)
	refusal := cmp.Or(route.Client.Refusal, fault.OfRequest(request.Err), route.Refusal)
	counted := refusal == nil && route.Answer == nil && route.Lane.Slots.take(b)
	x.mu.Lock()
	defer x.mu.Unlock()
	switch {
	case refusal != nil:
		x.fail(b, refusal)
	case route.Answer != nil:
		x.outcome.noteHead(route.Answer, x.protocol)
		x.decide(b)
		s.WriteHead(b, route.Answer, true)
	case !counted:
		x.fail(b, route.Lane.Full)
	default:
		x.counted = true
		x.standInLine(!x.requestEnded && !x.protocolChanges, 0)
		request.Head.Fields = x.vet(request.Head.Fields)
		route.Client.Forward(request.Head)
		x.begin(b, request.Head)
	}
}

// Cut begins the end. New requests are refused, a call that is flowing ends as
// UNAVAILABLE with its present message, and whatever loses its backend from now
// on is told of the shutdown.
func (r *Relay) Cut() { r.closing.Store(true) }
