package relay

import (
	"errors"

	"github.com/splitproxy/splitproxy/proxy/internal/fault"
	"github.com/splitproxy/splitproxy/proxy/internal/stream"
)

// begin makes the first attempt, straight from the head that the codec has lent.
func (x *exchange) begin(b *stream.Batch, head *stream.Head) {
	if x.relay.Budget.Spent() || x.relay.closing.Load() {
		x.fail(b, fault.BufferBudget)
		return
	}
	s, err := x.pool.Open(b, head, x.requestEnded, (*fromBackend)(x))
	switch {
	case err == nil:
		x.backend, x.attempts = s, 1
		if x.lane.Policy.repeatable(head) {
			x.keep(head)
			x.chargeReplay()
		}
	case errors.Is(err, stream.ErrNoRoom):
		x.keep(head)
		x.wait(b)
	default:
		x.failToOpen(b, err)
	}
}

func (x *exchange) failToOpen(b *stream.Batch, err error) {
	if errors.Is(err, stream.LimitHeaderSize) {
		x.fail(b, fault.LargeRequest)
	} else {
		x.lose(b, err)
	}
}

func (x *exchange) wait(b *stream.Batch) {
	if !x.replay.chargeUnsent(x.lane.Policy.waitingQuarters) {
		x.fail(b, fault.BufferBudget)
		return
	}
	var err error
	if x.leave, err = x.pool.Wait(x); err != nil {
		x.fail(b, fault.Unreachable)
	}
}

// send makes an attempt from the replay, and reports whether the request needs
// to look no further.
func (x *exchange) send(b *stream.Batch, to stream.Opener) bool {
	r := x.replay
	remaining := r.body.Len()
	s, err := to.Open(b, r.head, x.requestEnded && remaining == 0, (*fromBackend)(x))
	if errors.Is(err, stream.ErrNoRoom) {
		return false
	}
	if err != nil {
		x.failToOpen(b, err)
		return true
	}
	x.backend, x.resent = s, int32(r.credited)
	x.attempts++
	for p := range r.body.All() {
		remaining -= len(p)
		s.WriteData(b, p, x.requestEnded && remaining == 0)
	}
	if r.trailers != nil {
		s.WriteTrailers(b, r.trailers.Fields)
	}
	if x.hungUp {
		s.HangUp(b)
	}
	if x.lane.Policy.repeatable(r.head) {
		x.chargeReplay()
	} else {
		x.dropReplay()
	}
	return true
}

// retry follows the policy's sign that the request may go again, and reports
// whether it has dealt with it.
func (x *exchange) retry(b *stream.Batch) bool {
	switch stale := errors.Is(x.lane.Policy.retryOn, stream.ErrStale); {
	case x.replay != nil && x.attempts < x.lane.Policy.maxAttempts:
		x.lane.Retries.Inc()
		// A request that makes the backend hang up would use up every idle connection.
		if stale || !x.send(b, x.pool) {
			x.wait(b)
		}
	case !stale: // a refusal proves to the client, too, that nothing ran
		x.outcome.fault = fault.Unreachable
		x.decide(b)
		x.client.Reset(b, stream.Refused)
	default:
		return false
	}
	return true
}

func (x *exchange) Retrying() bool { return x.attempts > 0 }

func (x *exchange) Offer(conn stream.Opener) (done bool) {
	done = true // after a panic too, which may have followed the send
	x.interrupt(func(b *stream.Batch) {
		if done = x.leave == nil || x.send(b, conn); done {
			x.stopWaiting()
		}
	})
	return done
}

func (x *exchange) Fail(err error) {
	x.interrupt(func(b *stream.Batch) {
		switch {
		case x.leave == nil:
		case x.relay.IsGone(err):
			x.fail(b, fault.Gone)
		default:
			x.fail(b, fault.Unreachable)
		}
	})
}

// Evict implements budget.Owner, for a request that has yet to be sent.
func (x *exchange) Evict() {
	x.interrupt(func(b *stream.Batch) {
		if x.leave != nil {
			x.fail(b, fault.BufferBudget)
		}
	})
}

// retryCopy is an exchange as the owner of a request that has been sent.
type retryCopy exchange

func (c *retryCopy) Evict() {
	x := (*exchange)(c)
	x.interrupt(func(*stream.Batch) {
		if x.backend != nil {
			x.dropReplay()
		}
	})
}

// interrupt acts on the exchange from a goroutine that is no connection's reader. A
// panic breaks the client's stream, whose close ends the rest.
func (x *exchange) interrupt(act func(*stream.Batch)) {
	new(stream.Batch).Run(func(b *stream.Batch) {
		x.mu.Lock()
		defer x.mu.Unlock()
		act(b)
	}, func(b *stream.Batch, crash error) {
		x.relay.Observer.Ended("client", crash)
		x.client.Reset(b, stream.Broken)
	})
}

func (x *exchange) stopWaiting() {
	if x.leave != nil {
		x.leave()
		x.leave = nil
	}
}
