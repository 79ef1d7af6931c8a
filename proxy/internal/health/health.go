// Package health knows whether a backend can be used and, if not, why.
//
// It examines the server once, and keeps that connection as a witness. From then
// on a probe only looks at the witness, which costs the server nothing.
package health

import (
	"context"
	"crypto/tls"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/splitproxy/splitproxy/internal/address"
)

const (
	probePeriod = time.Second
	// A witness cannot tell of a new certificate or a closed listener, so a finding
	// is renewed this often.
	renewPeriod = time.Minute
	// Examinations that trouble a server and find nothing new grow apart, to
	// renewPeriod. While it is down the limit is lower, so that a repair is soon seen.
	maxPauseWhileDown = 8 * time.Second
)

// Monitor follows one backend. Until Watch is called it sends nothing, and goes by
// what Dialed tells it.
type Monitor struct {
	log, sampled *zap.Logger
	failure      atomic.Pointer[Failure] // nil while the backend is up
	watching     atomic.Bool
	doubt        atomic.Pointer[doubt]
	asks         chan chan struct{}
	stopped      chan struct{}
	start        sync.Once

	// The rest belongs to the goroutine that watches.
	examiner examiner
	witness  *witness
	examined time.Time
	pause    time.Duration
}

// doubt is a sign from the traffic that the witness is wrong.
type doubt struct{ dialError error }

// NewMonitor returns a monitor that tells log of each change. Lines that traffic
// could repeat go to sampled.
func NewMonitor(backend address.Backend, config func() *tls.Config, onlyGRPC bool, log, sampled *zap.Logger) *Monitor {
	name := zap.String("backend", backend.Address)
	m := &Monitor{
		log: log.With(name), sampled: sampled.With(name), asks: make(chan chan struct{}), stopped: make(chan struct{}),
		examiner: examiner{address: backend, tls: config, http2: onlyGRPC},
	}
	m.failure.Store(unanswered)
	return m
}

// Up reports whether the backend could be used when it was last seen.
func (m *Monitor) Up() bool { return m.failure.Load() == nil }

// Watching reports whether Watch has been called.
func (m *Monitor) Watching() bool { return m.watching.Load() }

// Watch starts probing, until ctx ends. Later calls do nothing.
func (m *Monitor) Watch(ctx context.Context) {
	m.start.Do(func() {
		m.watching.Store(true)
		go m.watch(ctx)
	})
}

// Check probes a watched backend now. If ctx ends first, the last finding stands.
func (m *Monitor) Check(ctx context.Context) error {
	done := make(chan struct{})
	select {
	case m.asks <- done:
		select {
		case <-done:
		case <-ctx.Done():
		}
	case <-m.stopped:
	case <-ctx.Done():
	}
	if failure := m.failure.Load(); failure != nil {
		return failure
	}
	return nil
}

// Dialed takes the outcome of a pool's attempt to connect.
func (m *Monitor) Dialed(err error) {
	switch watching := m.Watching(); {
	case watching && err != nil:
		m.doubt.Store(&doubt{err})
	case watching:
	case err != nil:
		m.record(unreachable(err), m.sampled)
	default:
		m.record(nil, m.sampled)
	}
}

// Doubt has the next probe look past the witness.
func (m *Monitor) Doubt() { m.doubt.CompareAndSwap(nil, &doubt{}) }

func (m *Monitor) watch(ctx context.Context) {
	defer close(m.stopped)
	defer m.keep(nil)
	ticker := time.NewTicker(probePeriod)
	defer ticker.Stop()
	m.probe(ctx, false)
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			m.probe(ctx, false)
		case done := <-m.asks:
			m.probe(ctx, true)
			close(done)
		}
	}
}

// probe does the least that brings the finding up to date.
func (m *Monitor) probe(ctx context.Context, asked bool) {
	age, up, doubt := time.Since(m.examined), m.Up(), m.doubt.Swap(nil)
	stands := m.witness.stands()
	if !stands {
		m.keep(nil)
	}
	trusted := stands && (doubt == nil || !up)
	switch {
	case age >= renewPeriod, !trusted && age >= m.pause:
		m.examine(ctx, trusted)
	case up && (!trusted || asked && !m.examiner.address.TLS): // no server minds a plain connect
		if w, err := m.examiner.touch(ctx); err != nil {
			m.examine(ctx, false)
		} else if w != nil {
			m.keep(w)
		}
	}
	if doubt != nil && doubt.dialError != nil && up && m.Up() {
		m.sampled.Warn("a pool could not connect to the backend, though a probe can", zap.Error(doubt.dialError))
	}
}

// examine is routine if it only renews a finding whose witness stands.
func (m *Monitor) examine(ctx context.Context, routine bool) {
	w, failure := m.examiner.examine(ctx)
	defer m.keep(w)
	if ctx.Err() != nil {
		return
	}
	switch changed := m.record(failure, m.log); {
	case changed, routine, failure != nil && isDialError(failure.cause):
		m.pause = 0
	case failure != nil:
		m.pause = min(max(2*m.pause, probePeriod), maxPauseWhileDown)
	default:
		m.pause = min(max(2*m.pause, probePeriod), renewPeriod)
	}
	m.examined = time.Now()
}

func (m *Monitor) keep(w *witness) {
	m.witness.close()
	m.witness = w
}

// record logs a change, but not a good start.
func (m *Monitor) record(failure *Failure, log *zap.Logger) (changed bool) {
	before := m.failure.Swap(failure)
	switch {
	case failure.is(before):
		return false
	case failure == nil && before == unanswered:
	case failure == nil:
		log.Info("the backend is reachable again")
	case failure.cure == "":
		log.Warn(failure.problem, zap.Error(failure.cause))
	default:
		log.Warn(failure.problem, zap.Error(failure.cause), zap.String("cure", failure.cure))
	}
	return true
}
