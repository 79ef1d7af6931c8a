package observe

import (
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"
	"google.golang.org/grpc/codes"

	"github.com/splitproxy/splitproxy/proxy/internal/origin"
)

// Protocol is the kind of a request.
type Protocol int

// The protocols.
const (
	GRPC Protocol = iota
	GRPCWeb
	Web
	WebSocket
	protocolCount
)

func (p Protocol) String() string {
	return [...]string{GRPC: "grpc", GRPCWeb: "grpc-web", Web: "web", WebSocket: "websocket"}[p]
}

// Result is how a request ended: a gRPC code, or from 100 up an HTTP status.
type Result int

const (
	// Abandoned is nginx's status for a client that left before the answer.
	Abandoned   Result = 499
	firstStatus Result = 100
	resultCount Result = 600
)

func (r Result) String() string {
	if r < firstStatus {
		return codes.Code(r).String()
	}
	return strconv.Itoa(int(r))
}

// Meter records the requests of one protocol on one port. It remembers each
// result's series, so that a request costs a few atomic operations and no lookup.
type Meter struct {
	observer *Observer
	port     string
	protocol Protocol
	open     prometheus.Gauge
	series   [resultCount]atomic.Pointer[series]
}

type series struct {
	requests  prometheus.Counter
	durations prometheus.Observer
}

// Request is a request in progress.
type Request struct {
	meter *Meter
	start time.Duration
	line  *accessLine
}

type accessLine struct{ peer, method, path string }

// maxLogged bounds the text that a client can put into one field of the log.
const maxLogged = 512

// Durations are taken against epoch, which reads only the monotonic clock.
var epoch = time.Now()

// Begin records the start of a request.
func (o *Observer) Begin(client *origin.Client, protocol Protocol, method, target string) Request {
	r := Request{meter: &o.meters[client.Port][protocol], start: time.Since(epoch)}
	r.meter.open.Inc()
	if o.access != nil {
		path, _, _ := strings.Cut(target, "?") // queries carry tokens
		r.line = &accessLine{client.IP, clip(method), clip(path)}
	}
	return r
}

// Unrecorded starts a request that is timed but has been recorded elsewhere.
func Unrecorded() Request { return Request{start: time.Since(epoch)} }

func clip(s string) string { return strings.Clone(s[:min(len(s), maxLogged)]) }

// Elapsed returns the time since the request began.
func (r Request) Elapsed() time.Duration { return time.Since(epoch) - r.start }

// End records the request's result.
func (r Request) End(result Result) {
	m := r.meter
	if m == nil {
		return
	}
	elapsed := r.Elapsed()
	result = min(result, resultCount-1)
	s := m.series[result].Load()
	if s == nil {
		labels := []string{m.port, m.protocol.String(), result.String()}
		s = &series{m.observer.requests.WithLabelValues(labels...), m.observer.durations.WithLabelValues(labels...)}
		m.series[result].Store(s)
	}
	s.requests.Inc()
	s.durations.Observe(elapsed.Seconds())
	if r.line != nil {
		m.observer.access.Info("request",
			zap.String("port", m.port), zap.Stringer("protocol", m.protocol), zap.String("peer", r.line.peer),
			zap.String("method", r.line.method), zap.String("path", r.line.path),
			zap.Stringer("result", result), zap.Duration("duration", elapsed))
	}
	m.open.Dec()
}
