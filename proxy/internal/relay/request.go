package relay

import (
	"errors"

	"github.com/splitproxy/splitproxy/proxy/internal/fault"
	"github.com/splitproxy/splitproxy/proxy/internal/observe"
	"github.com/splitproxy/splitproxy/proxy/internal/stream"
)

// fromClient is an exchange as the handler of its client's stream.
type fromClient exchange

func (c *fromClient) lock() *exchange {
	c.mu.Lock()
	return (*exchange)(c)
}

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
	x.noteRequest(p)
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
	if !x.decided {
		x.lane.Policy.endRequest(x, b, trailers)
	}
}

func (x *exchange) forwardTrailers(b *stream.Batch, trailers stream.Fields) {
	switch x.standInLine(false, 0); {
	case x.backend != nil:
		x.backend.WriteTrailers(b, x.vet(trailers))
		x.dropReplay()
	case x.replay != nil:
		x.replay.trailers = x.vet(trailers).Clone()
		x.chargeReplay()
	}
}

func (x *exchange) vet(fields stream.Fields) stream.Fields {
	kept := x.origin.Vet(fields)
	if len(kept) < len(fields) && !x.origin.Trusted {
		x.relay.Observer.Hint(observe.UntrustedPeer, x.origin.IP)
	}
	return kept
}

// OnSent returns credit only when bytes have left for the other side, so a slow
// reader slows its own writer and nobody else.
func (c *fromClient) OnSent(b *stream.Batch, _ stream.Stream, n int) {
	x := c.lock()
	defer x.mu.Unlock()
	switch {
	case x.backend == nil:
	case n == 0:
		x.backend.KeepAlive(b)
	default:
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
		x.lane.Slots.free.Free(1)
	}
	result := x.lane.Policy.name(o, x.protocol)
	x.record.End(observe.Ending{Result: result, BytesIn: o.bytesIn, BytesOut: o.bytesOut, Served: o.served(result)})
}
