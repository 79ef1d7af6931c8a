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
