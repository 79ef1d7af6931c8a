package relay

import (
	"sync"

	"github.com/splitproxy/splitproxy/proxy/internal/budget"
	"github.com/splitproxy/splitproxy/proxy/internal/stream"
)

// maxReplay is how much of a body that has been sent is kept for a retry. One
// that has not is bounded by its window, as it earns no credit.
const maxReplay = 64 << 10

var replays = sync.Pool{New: func() any { return new(replay) }}

// replay is a request, kept until the backend begins to answer it.
type replay struct {
	head, trailers *stream.Head
	body           budget.Queue
	credited       int // bytes of body for which the client has had its credit

	// Until the request is sent, its head is fixed and its body queued. After
	// that, all of it is optional.
	fixed, queued, optional budget.Account
}

func (x *exchange) keep(head *stream.Head) {
	r, b := replays.Get().(*replay), x.relay.Budget
	r.head = head.Clone()
	r.fixed.Open(b, budget.Fixed, nil)
	r.queued.Open(b, budget.Queued, x)
	r.optional.Open(b, budget.Optional, (*retryCopy)(x))
	x.replay = r
}

func (r *replay) bodySize() int { return r.body.Size() + r.trailers.Footprint() }

// chargeUnsent reports whether there is room for a request to wait.
func (r *replay) chargeUnsent(quarters int) bool {
	r.optional.Set(0)
	r.queued.Set(r.bodySize())
	return r.fixed.Take(r.head.Footprint(), quarters)
}

// chargeReplay follows any change, and drops a copy for which there is no room. It
// counts a short body before that has come, which spares most calls a second charge.
func (x *exchange) chargeReplay() {
	r := x.replay
	if x.backend == nil {
		r.queued.Set(r.bodySize())
		return
	}
	r.fixed.Set(0)
	r.queued.Set(0)
	if r.body.Len() > maxReplay || !r.optional.Take(r.head.Footprint()+max(r.bodySize(), budget.MinChunk), 2) {
		x.dropReplay()
	}
}

func (x *exchange) dropReplay() {
	r := x.replay
	if r == nil {
		return
	}
	x.replay = nil
	r.head.Free()
	r.trailers.Free()
	r.body.Clear()
	r.fixed.Set(0)
	r.queued.Set(0)
	r.optional.Set(0)
	*r = replay{}
	replays.Put(r)
}
