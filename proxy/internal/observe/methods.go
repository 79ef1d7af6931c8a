package observe

import (
	"regexp"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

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
