package message

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"google.golang.org/grpc/encoding"

	"github.com/splitproxy/splitproxy/proxy/internal/budget"
	"github.com/splitproxy/splitproxy/proxy/internal/fault"
	"github.com/splitproxy/splitproxy/proxy/internal/grpcwire"
	"github.com/splitproxy/splitproxy/proxy/internal/stream"
)

const (
	// passageField names a call's passage to the exit.
	passageField = "splitproxy-passage"
	// passageMethod stands in for the target, which is metadata like the rest.
	passageMethod = "/splitproxy.Passage/Call"
)

// Ordinary metadata is part of a call's fixed cost, and is not charged.
const freeMetadata = 16 << 10

// passage is one call's way through grpc-go. Only its messages go through. Its
// metadata goes around, here, because grpc-go reorders fields, replaces some,
// refuses any that is not ASCII, and keeps them all until the call ends.
type passage struct {
	path     *Path
	id       string
	onward   stream.Pool
	entrance entrance
	exit     exit

	mu                          sync.Mutex // never held across a call of a stream or handler
	request, response, trailers *stream.Head
	requests, responses         transit
	metadata                    budget.Claim
	refusal                     *fault.Fault
	closed                      bool
}

func (p *Path) newPassage(onward stream.Pool) *passage {
	g := &passage{path: p, onward: onward}
	g.entrance.passage, g.exit.passage = g, g
	owner := budget.OwnerFunc(g.displace)
	g.metadata.Open(p.Messages, owner)
	for _, m := range g.meters() {
		m.maxSize = p.MaxSize
		m.claim.Open(p.Messages, owner)
	}
	g.entrance.request.distrustPrefix = true
	g.entrance.request.transit, g.exit.request.transit, g.exit.request.outward = &g.requests, &g.requests, true
	g.exit.response.transit, g.entrance.response.transit, g.entrance.response.outward = &g.responses, &g.responses, true
	for _, t := range g.transits() {
		t.held.Open(p.Buffers, budget.Queued, g)
		t.waiting.Open(p.Messages, owner)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.lastID++
	g.id = strconv.FormatUint(p.lastID, 10)
	p.passages[g.id] = g
	return g
}

func (g *passage) meters() [4]*meter {
	return [...]*meter{&g.entrance.request, &g.entrance.response, &g.exit.request, &g.exit.response}
}

func (g *passage) transits() [2]*transit { return [...]*transit{&g.requests, &g.responses} }

func (p *Path) takePassage(id string) *passage {
	p.mu.Lock()
	defer p.mu.Unlock()
	g := p.passages[id]
	delete(p.passages, id)
	return g
}

// put keeps a copy of head for the other end, and reports whether there was room.
func (g *passage) put(slot **stream.Head, head *stream.Head) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.closed || !g.metadata.Grow(head.Size()-freeMetadata) {
		return false
	}
	*slot = head.Clone()
	return true
}

// take returns what put kept, or nil. The caller frees it.
func (g *passage) take(slot **stream.Head) (head *stream.Head) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if head, *slot = *slot, nil; g.request == nil && g.response == nil && g.trailers == nil {
		g.metadata.Release()
	}
	return head
}

// admit returns how much of p may go on, and why the rest may not.
func (g *passage) admit(m *meter, p []byte) (int, *fault.Fault) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.closed {
		return len(p), nil
	}
	return m.admit(p)
}

// credit is transit.credit under the lock.
func (g *passage) credit(t *transit, n int) int {
	g.mu.Lock()
	defer g.mu.Unlock()
	return t.credit(n)
}

// stir counts as progress for what waits inside.
func (g *passage) stir(t *transit) {
	g.mu.Lock()
	defer g.mu.Unlock()
	t.held.Renew()
}

// refuse ends the call at the entrance, at once.
func (g *passage) refuse(b *stream.Batch, f *fault.Fault) {
	g.mu.Lock()
	if g.refusal == nil {
		g.refusal = f
	}
	inner := g.entrance.Stream
	g.mu.Unlock()
	if inner != nil {
		inner.Reset(b, stream.Cancelled)
	}
}

// displace ends a call whose share of the budget has gone to another.
func (g *passage) displace() { g.interrupt(fault.MessageBudget) }

func (g *passage) Evict() { g.interrupt(fault.BufferBudget) }

// interrupt is refuse for a goroutine of a budget's.
func (g *passage) interrupt(f *fault.Fault) {
	_ = g.path.guard(func() error {
		var b stream.Batch
		g.refuse(&b, f)
		b.Flush()
		return nil
	})
}

func (g *passage) close() (refusal *fault.Fault) {
	g.path.takePassage(g.id)
	g.mu.Lock()
	defer g.mu.Unlock()
	g.closed, g.request, g.response, g.trailers = true, nil, nil, nil
	g.metadata.Release()
	for _, m := range g.meters() {
		m.claim.Release()
	}
	for _, t := range g.transits() {
		t.held.Set(0)
		t.waiting.Release()
	}
	return g.refusal
}

// outline returns as much of a head as grpc-go needs.
func outline(head *stream.Head) *stream.Head {
	slim := &stream.Head{Method: head.Method, Scheme: head.Scheme, Upgrade: head.Upgrade, Status: head.Status}
	if head.Method != "" {
		slim.Authority, slim.Target = "backend", passageMethod
	}
	if grpcwire.Is(head.Fields.Get("content-type"), grpcwire.Native) {
		slim.Add("content-type", grpcwire.Native)
	}
	copyFields(slim, head, "grpc-encoding", "grpc-timeout")
	return slim
}

// restore gives the original head the time that grpc-go says is left. It also
// keeps the other side from choosing an encoding whose size we could not check.
func restore(original, fromGRPCGo *stream.Head) {
	original.Fields = original.Fields.Without("grpc-timeout")
	copyFields(original, fromGRPCGo, "grpc-timeout")
	for i := range original.Fields {
		if f := &original.Fields[i]; f.Is("grpc-accept-encoding") {
			f.Value = knownEncodings(f.Value)
		}
	}
}

func knownEncodings(list string) string {
	known := slices.DeleteFunc(strings.Split(list, ","), func(name string) bool {
		name = strings.TrimSpace(name)
		return name != gzipName && name != encoding.Identity
	})
	return cmp.Or(strings.TrimSpace(strings.Join(known, ",")), encoding.Identity)
}

func copyFields(to, from *stream.Head, names ...string) {
	const maxValue = 256
	for _, name := range names {
		if f := from.Fields.Find(name); f != nil {
			to.Add(name, f.Value[:min(len(f.Value), maxValue)])
		}
	}
}
