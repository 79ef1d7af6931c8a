package message

import (
	"context"
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/splitproxy/splitproxy/proxy/internal/fault"
	"github.com/splitproxy/splitproxy/proxy/internal/grpcwire"
	"github.com/splitproxy/splitproxy/proxy/internal/panics"
	"github.com/splitproxy/splitproxy/proxy/internal/stream"
)

// call stands between the relay and a backend's stream. Heads pass at once, and
// bodies wait in it for grpc-proxy.
type call struct {
	stream.Stream
	stream.Handler
	path                *Path
	ctx                 context.Context
	cancel              context.CancelCauseFunc
	requests, responses direction
	page                bool // the response is not gRPC, and passes unread
}

func (p pool) Open(b *stream.Batch, head *stream.Head, end bool, handler stream.Handler) (_ stream.Stream, err error) {
	if !p.deadline.IsZero() {
		head.Fields.Find("grpc-timeout").Value = grpcwire.FormatTimeout(time.Until(p.deadline))
	}
	c := &call{Handler: handler, path: p.path}
	c.ctx, c.cancel = context.WithCancelCause(context.Background())
	c.requests.open(c, p.path.observer.RequestMessages)
	c.responses.open(c, p.path.observer.ResponseMessages)
	c.requests.gzip, c.requests.ended = head.Fields.Get("grpc-encoding") == "gzip", end
	if c.Stream, err = p.onward.Open(b, head, end, c); err != nil {
		return nil, err
	}
	go c.serve(p.deadline)
	return c, nil
}

// serve has grpc-proxy copy the messages, and then ends the call behind them.
func (c *call) serve(deadline time.Time) {
	if !deadline.IsZero() {
		defer time.AfterFunc(time.Until(deadline), func() { c.cancel(fault.Expired) }).Stop()
	}
	_ = c.guard(c.forward) // whose error only rewords the cause
	c.cancel(io.EOF)       // from here on, nothing can overrule the response
	_, _ = c.requests.close()
	last, err := c.responses.close()
	defer last.Free()
	if cause := context.Cause(c.ctx); !errors.Is(cause, io.EOF) {
		err = cause
	}
	outcome := error(fault.Crashed)
	c.act(func(b *stream.Batch) {
		switch c.Stream.Reset(b, stream.Cancelled); {
		case err != nil:
		case last == nil:
			c.Handler.OnData(b, c, nil, true)
		case last.Status == 0:
			c.Handler.OnTrailers(b, c, last.Fields)
		default:
			c.Handler.OnHead(b, c, last, true)
		}
		outcome = err
	})
	c.act(func(b *stream.Batch) { c.Handler.OnClose(b, c, outcome) })
}

// guard makes a refusal or a panic the end of this call. grpc-proxy's goroutines recover from none.
func (c *call) guard(step func() error) (err error) {
	defer panics.Catch(func(crash error) { c.crashed(nil, crash); err = crash })
	err = step()
	if refusal, ok := errors.AsType[*fault.Fault](err); ok {
		c.cancel(refusal)
	}
	return err
}

func (c *call) act(f func(*stream.Batch)) { new(stream.Batch).Run(f, c.crashed) }

func (c *call) crashed(_ *stream.Batch, crash error) {
	c.path.observer.Ended("grpc-proxy", crash)
	c.cancel(fault.Crashed)
}

// These are the relay's calls.

func (c *call) WriteData(_ *stream.Batch, p []byte, end bool) { c.requests.add(p, end) }
func (c *call) KeepAlive(*stream.Batch)                       { c.responses.left(0) }

func (c *call) Release(b *stream.Batch, n int) {
	if c.page {
		c.Stream.Release(b, n)
	}
	c.responses.left(n)
}

func (c *call) Reset(b *stream.Batch, why stream.Reason) {
	c.Stream.Reset(b, why)
	c.cancel(stream.ErrClosed)
}

// These are the backend's.

func (c *call) OnHead(b *stream.Batch, _ stream.Stream, head *stream.Head, end bool) {
	if offerMeasurable(head); end {
		c.responses.keep(head)
	} else if !head.Interim() {
		c.page = head.Status != http.StatusOK || !grpcwire.Is(head.Fields.Get("content-type"), grpcwire.Native)
		c.responses.gzip = head.Fields.Get("grpc-encoding") == "gzip"
		c.Handler.OnHead(b, c, head, false)
	}
}

func (c *call) OnData(b *stream.Batch, _ stream.Stream, p []byte, _ bool) {
	if c.page {
		c.Handler.OnData(b, c, p, false)
	} else {
		c.responses.add(p, false)
	}
}

func (c *call) OnTrailers(_ *stream.Batch, _ stream.Stream, trailers stream.Fields) {
	c.responses.keep(&stream.Head{Fields: trailers})
}

func (c *call) OnSent(b *stream.Batch, _ stream.Stream, n int) {
	if c.requests.left(n); n == 0 {
		c.Handler.OnSent(b, c, 0)
	}
}

func (c *call) OnClose(_ *stream.Batch, _ stream.Stream, err error) { c.responses.end(err) }
