package relay

import (
	"errors"
	"net/http"
	"strings"

	"github.com/splitproxy/splitproxy/proxy/internal/fault"
	"github.com/splitproxy/splitproxy/proxy/internal/grpcwire"
	"github.com/splitproxy/splitproxy/proxy/internal/observe"
	"github.com/splitproxy/splitproxy/proxy/internal/stream"
)

// fromBackend is an exchange as the handler of its backend's stream. It ignores
// the streams of earlier attempts.
type fromBackend exchange

func (c *fromBackend) lock() *exchange {
	c.mu.Lock()
	return (*exchange)(c)
}

func (c *fromBackend) OnHead(b *stream.Batch, s stream.Stream, head *stream.Head, end bool) {
	x := c.lock()
	defer x.mu.Unlock()
	if s != x.backend || !x.lane.Policy.readResponse(x, head) {
		return
	}
	if !head.Interim() {
		x.record.Answered()
		x.outcome.noteHead(head, x.protocol)
		x.standInLine(false, 0)
	}
	x.dropReplay()
	x.client.WriteHead(b, head, end)
	x.endResponse(b, end)
}

// inspect looks at a web response for what only the operator needs to know.
func (x *exchange) inspect(head *stream.Head) (pass bool) {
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
	return true
}

func (c *fromBackend) OnData(b *stream.Batch, s stream.Stream, p []byte, end bool) {
	x := c.lock()
	defer x.mu.Unlock()
	if s != x.backend {
		s.Release(b, len(p))
		return
	}
	p, cut := x.lane.Policy.watchBody(x, p, end)
	x.outcome.bytesOut += int64(len(p))
	x.client.WriteData(b, p, end)
	if x.endResponse(b, end); cut {
		x.fail(b, fault.ShuttingDown)
	}
}

// watchMessages ends a call at a message's end, once the proxy is closing.
func (x *exchange) watchMessages(p []byte, end bool) (_ []byte, cut bool) {
	if x.relay.closing.Load() && !end {
		p = p[:x.response.Finish(p)]
		return p, x.response.Between()
	}
	x.response.Skip(p)
	return p, false
}

func (x *exchange) watchPage(p []byte, _ bool) (_ []byte, cut bool) {
	if x.outcome.grpcWeb != nil {
		x.outcome.grpcWeb.Watch(p)
	}
	return p, false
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
	if s == x.backend && x.inLine { // a client that we hold back is not silent
		x.standInLine(true, x.record.Elapsed())
	}
	switch {
	case s != x.backend:
	case n == 0:
		x.client.KeepAlive(b)
	default:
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
	if x.outcome.status == 0 && x.protocol != observe.GRPC && x.relay.IsGone(err) {
		f = fault.Gone
	}
	x.fail(b, f)
}
