package message

import (
	"io"
	"sync"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/splitproxy/splitproxy/proxy/internal/budget"
	"github.com/splitproxy/splitproxy/proxy/internal/fault"
	"github.com/splitproxy/splitproxy/proxy/internal/poll"
	"github.com/splitproxy/splitproxy/proxy/internal/stream"
)

// smallMessage is the most that a call's flow control would let wait in frame mode.
// Up to this, a message is charged to the buffer budget, which slows a sender where
// the message budget would refuse it.
const smallMessage = 64 << 10

// direction is the body that goes one way. A connection's reader adds to it, and
// one of grpc-proxy's goroutines waits on it.
type direction struct {
	call      *call
	forwarded prometheus.Counter
	gzip      bool // set before any bytes are added
	changed   chan struct{}

	mu          sync.Mutex // never held across a call of a stream or a handler
	queue       budget.Queue
	last        *stream.Head // trailers, or a head that has no body
	ended       bool
	err         error // why it ended, unless it was whole
	closed      bool
	room        int // of the message in hand
	unsent      int
	held, claim budget.Account // in the buffer budget, and for a large message in the message budget
}

func (d *direction) open(c *call, forwarded prometheus.Counter) {
	d.call, d.forwarded, d.changed = c, forwarded, make(chan struct{}, 1)
	d.held.Open(c.path.buffers, budget.Queued, budget.OwnerFunc(func() { c.cancel(fault.BufferBudget) }))
	d.claim.Open(c.path.messages, budget.Queued, budget.OwnerFunc(func() { c.cancel(fault.MessageBudget) }))
}

// change counts as progress, and wakes whoever waits.
func (d *direction) change(f func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if !d.closed {
		f()
		d.held.Advance(d.queue.Size() + min(d.room, smallMessage) + d.last.Footprint())
		poll.Signal(d.changed)
	}
}

func (d *direction) add(p []byte, end bool) {
	d.change(func() { d.queue.Append(p); d.ended = d.ended || end })
}

func (d *direction) keep(last *stream.Head) { d.change(func() { d.last = last.Clone() }) }
func (d *direction) end(err error)          { d.change(func() { d.ended, d.err = true, err }) }
func (d *direction) left(n int)             { d.change(func() { d.unsent -= n }) }

// await returns once ready, which runs under the lock, holds or the call has ended.
func (d *direction) await(ready func() bool) error {
	for {
		d.mu.Lock()
		done := ready()
		if d.mu.Unlock(); done {
			return d.call.ctx.Err()
		}
		select {
		case <-d.changed:
		case <-d.call.ctx.Done():
			return d.call.ctx.Err()
		}
	}
}

// fill reads to the capacity of p. The sender gets credit only for what is read, and
// so none while a whole message of its own waits to leave.
func (d *direction) fill(p []byte, credit func(*stream.Batch, int)) (_ []byte, err error) {
	for len(p) < cap(p) {
		if err := d.await(func() bool { return d.queue.Len() > 0 || d.ended }); err != nil {
			return nil, err
		}
		n := 0
		d.change(func() {
			n = copy(p[len(p):cap(p)], d.queue.Front())
			d.queue.Discard(n)
		})
		if p = p[:len(p)+n]; n == 0 {
			return p, io.EOF
		}
		d.call.act(func(b *stream.Batch) { credit(b, n) })
	}
	return p, nil
}

// hold charges for so much of a message of this size, and reports whether there was room.
func (d *direction) hold(room, size int) (fits bool) {
	d.change(func() { d.room, fits = room, size <= smallMessage || d.claim.Claim(room) })
	return fits
}

func (d *direction) letGo() { d.change(func() { d.room = 0; d.claim.Set(0) }) }

// close frees what the direction holds, and returns how it ended.
func (d *direction) close() (last *stream.Head, err error) {
	d.change(func() {
		d.queue.Clear()
		d.claim.Set(0)
		last, err, d.last, d.room, d.closed = d.last, d.err, nil, 0, true
	})
	return last, err
}
