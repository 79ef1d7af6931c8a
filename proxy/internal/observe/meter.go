package observe

import (
	"regexp"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"google.golang.org/grpc/codes"

	"github.com/splitproxy/splitproxy/proxy/internal/origin"
	"github.com/splitproxy/splitproxy/proxy/internal/poll"
	"github.com/splitproxy/splitproxy/proxy/internal/stream"
)

type Protocol uint8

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
	answers  func() prometheus.Observer // makes its series when first called
	series   [resultCount]atomic.Pointer[series]
}

type series struct {
	requests  prometheus.Counter
	durations prometheus.Observer
}

type Request struct {
	meter  *Meter
	start  time.Duration
	detail *detail // nil unless the access log or metrics by method want it
}

type detail struct {
	line   accessLine
	method string
}

type Ending struct {
	Result            Result
	BytesIn, BytesOut int64
	// Served is set if the backend showed that it implements the method.
	Served bool
}

// Begin records the start of a request, before its forwarded headers are rewritten.
func (o *Observer) Begin(client *origin.Client, protocol Protocol, head *stream.Head) Request {
	r := Request{meter: &o.meters[client.Port][protocol], start: poll.Now()}
	r.meter.open.Inc()
	if byMethod := o.methods != nil && protocol <= GRPCWeb; byMethod || o.access != nil {
		r.detail = new(detail)
		if byMethod {
			r.detail.method = clip(head.Target, maxLoggedPath) // which is longer than any name that gets a label
		}
		if o.access != nil {
			r.detail.line.fill(client, head)
		}
	}
	return r
}

func (r Request) Elapsed() time.Duration { return poll.Now() - r.start }

// Answered records that the backend's response has begun.
func (r Request) Answered() { r.meter.answers().Observe(r.Elapsed().Seconds()) }

func (r Request) End(e Ending) {
	m := r.meter
	o, elapsed := m.observer, r.Elapsed()
	e.Result = min(e.Result, resultCount-1)
	s := m.series[e.Result].Load()
	if s == nil {
		labels := []string{m.port, m.protocol.String(), e.Result.String()}
		s = &series{o.requests.WithLabelValues(labels...), o.durations.WithLabelValues(labels...)}
		m.series[e.Result].Store(s)
	}
	s.requests.Inc()
	s.durations.Observe(elapsed.Seconds())
	if d := r.detail; d != nil {
		if d.method != "" {
			o.methods.record(d.method, e, elapsed)
		}
		if o.access != nil {
			d.line.write(m, e, elapsed)
		}
	}
	m.open.Dec()
}

const (
	// maxMethods is twice what Argo CD has.
	maxMethods  = 256
	otherMethod = "other"
)

var methodPattern = regexp.MustCompile(`^/[\w.]{1,128}/\w{1,64}$`)

// methods keeps the metrics by gRPC method. A name becomes a label only once the
// backend has served it, so that clients cannot make series of their own.
type methods struct {
	requests  *prometheus.CounterVec
	durations *prometheus.HistogramVec

	mu    sync.Mutex
	known map[string]bool
}

func (o *Observer) newMethods() *methods {
	return &methods{
		requests:  o.counters("method_requests_total", "Finished gRPC calls, by method.", "method", "result"),
		durations: o.histograms("method_duration_seconds", "Time from a call's headers to its status, by method.", "method"),
		known:     make(map[string]bool),
	}
}

func (m *methods) record(name string, e Ending, elapsed time.Duration) {
	m.mu.Lock()
	if !m.known[name] {
		if e.Served && len(m.known) < maxMethods && methodPattern.MatchString(name) {
			m.known[name] = true
		} else {
			name = otherMethod
		}
	}
	m.mu.Unlock()
	m.requests.WithLabelValues(name, e.Result.String()).Inc()
	m.durations.WithLabelValues(name).Observe(elapsed.Seconds())
}
