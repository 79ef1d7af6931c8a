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
