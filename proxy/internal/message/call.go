// Package message forwards gRPC calls as whole messages, with grpc-proxy. To the
// relay it is a pool in front of another:
//
//	client ─ relay ─ call ─ grpc-proxy ─ h2c pool
//
// grpc-proxy copies between two interfaces, which a call implements itself.
// grpc-go's transport has no part: its resets and PINGs would break the main port's
// rules, and it reorders metadata and buffers a message before anyone knows its size.
package message

import (
	"cmp"
	"compress/gzip"
	"context"
	"errors"
	"io"
	"math"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/splitproxy/splitproxy/proxy/internal/budget"
	"github.com/splitproxy/splitproxy/proxy/internal/fault"
	"github.com/splitproxy/splitproxy/proxy/internal/grpcwire"
	"github.com/splitproxy/splitproxy/proxy/internal/observe"
	"github.com/splitproxy/splitproxy/proxy/internal/panics"
	"github.com/splitproxy/splitproxy/proxy/internal/stream"
)

type Path struct {
	maxSize           int
	messages, buffers *budget.Budget
	observer          *observe.Observer
	inflater          chan *gzip.Reader // one, so that messages take turns
}

func New(maxSize int, messages, buffers *budget.Budget, observer *observe.Observer) *Path {
	p := &Path{min(maxSize, math.MaxInt32), messages, buffers, observer, make(chan *gzip.Reader, 1)} // no gRPC library takes more
	p.inflater <- new(gzip.Reader)
	return p
}

// Toward returns the pool for one call, which goes on to another, or else its refusal.
func (p *Path) Toward(onward stream.Pool, head *stream.Head) (stream.Pool, *fault.Fault) {
	const maxName = 64
	if name := head.Fields.Get("grpc-encoding"); name != "" && !measurable(name) {
		cause := "message mode cannot measure the encoding " + url.PathEscape(name[:min(len(name), maxName)])
		return nil, &fault.Fault{Status: http.StatusNotImplemented, Code: codes.Unimplemented, Cause: cause}
	}
	offerMeasurable(head)
	way := pool{path: p, onward: onward}
	if timeout := grpcwire.Timeout(head.Fields.Get("grpc-timeout")); timeout != grpcwire.Never {
		way.deadline = time.Now().Add(timeout)
	}
	return way, nil
}

func measurable(encoding string) bool {
	encoding = strings.TrimSpace(encoding)
	return encoding == "gzip" || encoding == "identity"
}

// offerMeasurable keeps the other side from choosing an encoding whose size we could not check.
func offerMeasurable(head *stream.Head) {
	for i := range head.Fields {
		if f := &head.Fields[i]; f.Is("grpc-accept-encoding") {
			kept := slices.DeleteFunc(strings.Split(f.Value, ","), func(name string) bool { return !measurable(name) })
			f.Value = cmp.Or(strings.TrimSpace(strings.Join(kept, ",")), "identity")
		}
	}
}

// pool makes a call of each attempt.
type pool struct {
	path     *Path
	onward   stream.Opener // a pool, or a connection that it offers
	deadline time.Time     // or zero for never
}

func (p pool) Wait(w stream.Waiter) (leave func(), err error) {
	return p.onward.(stream.Pool).Wait(waiter{w, p})
}

type waiter struct {
	stream.Waiter
	pool pool
}

func (w waiter) Offer(conn stream.Opener) bool {
	return w.Waiter.Offer(pool{w.pool.path, conn, w.pool.deadline})
}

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
