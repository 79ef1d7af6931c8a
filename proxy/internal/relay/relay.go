// Package relay forwards gRPC calls frame by frame. It pairs a client's stream
// with a stream of a pooled backend connection, and has no goroutine of its own:
// each connection's reader does the work for the frames that it reads.
package relay

import (
	"cmp"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/splitproxy/splitproxy/pool"
	"github.com/splitproxy/splitproxy/proxy/internal/budget"
	"github.com/splitproxy/splitproxy/proxy/internal/fault"
	"github.com/splitproxy/splitproxy/proxy/internal/h2"
	"github.com/splitproxy/splitproxy/proxy/internal/observe"
	"github.com/splitproxy/splitproxy/proxy/internal/origin"
)

// Relay forwards calls to one pool.
type Relay struct {
	Pool     *pool.H2C[*h2.Conn]
	Budget   *budget.Budget
	Calls    *budget.Slots
	Observer *observe.Observer
	Retries  prometheus.Counter

	messages *MessageLimits
	side     Side
	closed   atomic.Bool
}

// Start forwards a client's call.
func (r *Relay) Start(b *h2.Batch, s *h2.Stream, request h2.Request, client *origin.Client) {
	fields := request.Fields
	c := r.newCall(s, r.Observer.Begin(client, observe.GRPC, fields.Get(":method"), fields.Get(":path")))
	refusal := cmp.Or(client.Refusal, fault.OfRequest(request.Over))
	if refusal == nil {
		if c.counted = r.Calls.Take(1); !c.counted {
			refusal = fault.Calls
		}
	}
	c.replay.headers = client.AppendForwarded(c.replay.headers, fields)
	c.start(b, request.End, refusal)
}

// Continue forwards a call from inside the process, which has already been
// admitted and recorded.
func (r *Relay) Continue(b *h2.Batch, s *h2.Stream, request h2.Request) {
	c := r.newCall(s, observe.Unrecorded())
	c.replay.headers = append(c.replay.headers, request.Fields...)
	c.start(b, request.End, fault.OfRequest(request.Over))
}

// Close ends every call as UNAVAILABLE, and closes the pool.
func (r *Relay) Close() {
	r.closed.Store(true)
	r.Pool.Close()
}

// Beside returns a relay like r that stands next to grpc-go.
func (r *Relay) Beside(side Side, to *pool.H2C[*h2.Conn], limits *MessageLimits) *Relay {
	return &Relay{Pool: to, Budget: r.Budget, Calls: r.Calls, Observer: r.Observer, Retries: r.Retries, messages: limits, side: side}
}
