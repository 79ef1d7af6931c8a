// Package observe is all that the proxy tells its operator: metrics, the access
// log, and log lines that name a cure.
package observe

import (
	"errors"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/splitproxy/splitproxy/proxy/internal/origin"
	"github.com/splitproxy/splitproxy/proxy/internal/panics"
)

// A failure that repeats with every request is logged this often.
const (
	repeatPeriod = 10 * time.Second
	repeatLines  = 2
)

// Observer receives what happens in one proxy.
type Observer struct {
	// Log drops lines that repeat too often.
	Log *zap.Logger
	// Crossings counts requests that arrived on the other protocol's connection.
	Crossings prometheus.Counter
	// RequestMessages and ResponseMessages count what the message path forwards.
	RequestMessages, ResponseMessages prometheus.Counter

	access     *zap.Logger // nil when off
	hinted     sync.Map    // of *Hint
	collectors []prometheus.Collector
	methods    *methods // nil when off
	meters     [2][protocolCount]Meter

	requests  *prometheus.CounterVec
	durations *prometheus.HistogramVec
	refusals  *prometheus.CounterVec
	dials     *prometheus.CounterVec
	retries   *prometheus.CounterVec
}

// New returns an observer whose metrics are not yet registered.
func New(log *zap.Logger, accessLog, byMethod bool) *Observer {
	o := &Observer{Log: log.WithOptions(zap.WrapCore(func(core zapcore.Core) zapcore.Core {
		return zapcore.NewSamplerWithOptions(core, repeatPeriod, repeatLines, 0)
	}))}
	if accessLog {
		o.access = log
	}
	o.defineMetrics()
	if byMethod {
		o.methods = o.newMethods()
	}
	return o
}

func (o *Observer) Refused(limit string) {
	if limit == "" {
		return
	}
	o.refusals.WithLabelValues(limit).Inc()
	o.Log.Warn("refused: over the limit on "+limit, zap.String("limit", limit))
}

// Lost records that a connection of this pool failed under a request. The cause
// may be nil, and must not quote the backend, whose headers hold cookies.
func (o *Observer) Lost(pool string, cause error) {
	o.Log.Warn("the connection to the backend failed", zap.String("pool", pool), zap.Error(cause))
}

// Ended logs why a connection ended. It says little, because health checks and
// scanners end badly all day long.
func (o *Observer) Ended(peer string, err error) {
	if crash, ok := errors.AsType[*panics.Error](err); ok {
		o.Log.Error("a fault in splitproxy ended a connection", zap.String("peer", peer), zap.Error(err), zap.String("stack", crash.Stack))
	} else if line := o.Log.Check(zap.DebugLevel, "a connection ended"); line != nil {
		line.Write(zap.String("peer", peer), zap.Error(err))
	}
}

// Hint is a mistake in the proxy's surroundings that it can recognise.
type Hint struct{ problem, cure string }

var (
	BackendLacksHTTP2 = &Hint{"the backend answers gRPC in HTTP/1",
		"if the server takes gRPC on another port, name that in SPLITPROXY_GRPC_BACKEND"}
	GRPCOverHTTP1 = &Hint{"a gRPC call arrived over HTTP/1",
		"make the hop in front speak HTTP/2: backend-protocol: GRPC (ingress-nginx), grpc_pass (nginx), konghq.com/protocol: grpc (Kong) or appProtocol: kubernetes.io/h2c"}
	SharedPoolOnWebPort = &Hint{"one connection pool sends both gRPC and web to the web port, where gRPC calls will fail",
		"send gRPC, or everything, to the main port"}
	UntrustedPeer = &Hint{"forwarded headers were dropped from a peer that is not trusted",
		"if that peer is your ingress or load balancer, add its range to SPLITPROXY_TRUSTED_PROXIES"}
	CallWithConnectionHeader = &Hint{"a call arrived with a connection header, which HTTP/2 forbids",
		`stop the hop in front from sending connection: close (ingress-nginx: set upstream-keepalive-connections above "0")`}
)

// Hint logs a mistake with its cure, the first time that it is seen. The peer may be empty.
func (o *Observer) Hint(h *Hint, peer string) {
	if _, seen := o.hinted.LoadOrStore(h, true); !seen {
		o.Log.Warn(h.problem, optional("peer", peer), zap.String("cure", h.cure))
	}
}

const prefix = "splitproxy_"

// From a call answered in the same pod to a watch that lasts minutes.
var durationBuckets = []float64{.00025, .0005, .001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 10, 60, 300}

func (o *Observer) defineMetrics() {
	o.requests = o.counters("requests_total", "Finished requests.", "port", "protocol", "result")
	o.refusals = o.counters("refusals_total", "Requests and connections turned away or ended by a limit.", "limit")
	o.dials = o.counters("pool_dials_total", "Attempts to connect to the backend.", "pool", "result")
	o.retries = o.counters("pool_retries_total", "Requests sent again because that was safe.", "pool")
	o.Crossings = o.counters("crossings_repaired_total", "Times that a client began another protocol on an HTTP/2 connection.").WithLabelValues()
	messages := o.counters("messages_total", "Messages forwarded in message mode or by gRPC-Web translation.", "direction")
	o.RequestMessages, o.ResponseMessages = messages.WithLabelValues("request"), messages.WithLabelValues("response")

	o.durations = o.histograms("request_duration_seconds", "Time from a request's headers to the end of its response.", "port", "protocol", "result")
	answers := o.histograms("response_headers_seconds", "Time from a request's headers to those of the backend's response.", "port", "protocol")
	open := prometheus.NewGaugeVec(prometheus.GaugeOpts{Name: prefix + "open_streams", Help: "Requests in progress."}, []string{"port", "protocol"})
	o.collectors = append(o.collectors, open)

	for port := range o.meters {
		for protocol := range o.meters[port] {
			m := &o.meters[port][protocol]
			m.observer, m.port, m.protocol = o, origin.Port(port).String(), Protocol(protocol)
			m.open = open.WithLabelValues(m.port, m.protocol.String())
			m.answers = sync.OnceValue(func() prometheus.Observer { return answers.WithLabelValues(m.port, m.protocol.String()) })
		}
	}
}

func (o *Observer) counters(name, help string, labels ...string) *prometheus.CounterVec {
	counters := prometheus.NewCounterVec(prometheus.CounterOpts{Name: prefix + name, Help: help}, labels)
	o.collectors = append(o.collectors, counters)
	return counters
}

func (o *Observer) histograms(name, help string, labels ...string) *prometheus.HistogramVec {
	histograms := prometheus.NewHistogramVec(prometheus.HistogramOpts{Name: prefix + name, Help: help, Buckets: durationBuckets}, labels)
	o.collectors = append(o.collectors, histograms)
	return histograms
}

func (o *Observer) gauge(name, help string, labels prometheus.Labels, value func() int) {
	o.collectors = append(o.collectors, prometheus.NewGaugeFunc(
		prometheus.GaugeOpts{Name: prefix + name, Help: help, ConstLabels: labels},
		func() float64 { return float64(value()) }))
}

type Pool struct {
	Dials, FailedDials, Retries prometheus.Counter
}

func (o *Observer) WatchPool(name string, connections func() int) Pool {
	o.gauge("pool_connections", "Open backend connections.", prometheus.Labels{"pool": name}, connections)
	return Pool{
		Dials:       o.dials.WithLabelValues(name, "ok"),
		FailedDials: o.dials.WithLabelValues(name, "error"),
		Retries:     o.retries.WithLabelValues(name),
	}
}

// Gauges are read at each scrape.
type Gauges struct {
	Connections, Buffered, Sockets func() int
	BackendUp                      func() bool
	LinesDropped                   func() uint64
}

func (o *Observer) Watch(g Gauges) {
	o.gauge("open_connections", "Open client connections.", nil, g.Connections)
	o.gauge("socket_memory_bytes", "The kernel's memory for our sockets, with receive buffers that are not being read at their full size.", nil, g.Sockets)
	o.gauge("buffered_bytes", "Bytes charged to the buffer budget.", nil, g.Buffered)
	o.gauge("backend_up", "1 if the backend could be used at the last probe, otherwise 0.", nil, func() int {
		if g.BackendUp() {
			return 1
		}
		return 0
	})
	o.collectors = append(o.collectors, prometheus.NewCounterFunc(
		prometheus.CounterOpts{Name: prefix + "log_lines_dropped_total", Help: "Log lines lost because the log did not take them."},
		func() float64 { return float64(g.LinesDropped()) }))
}

func (o *Observer) Register(registry prometheus.Registerer) (err error) {
	for _, c := range o.collectors {
		err = errors.Join(err, registry.Register(c))
	}
	return err
}
