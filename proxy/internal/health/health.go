// Package health knows whether a backend can be used and, if not, why.
//
// It examines the server once, and keeps that connection as a witness. From then
// on a probe only looks at the witness, which costs the server nothing.
package health

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/splitproxy/splitproxy/internal/address"
	"github.com/splitproxy/splitproxy/proxy/internal/observe"
	"github.com/splitproxy/splitproxy/proxy/internal/panics"
)

const (
	probePeriod = time.Second
	// A witness cannot tell of a new certificate, so a finding
	// is renewed this often.
	renewPeriod = time.Minute
	// Examinations that trouble a server and find nothing new grow apart, to
	// renewPeriod. While it is down the limit is lower, so that a repair is soon seen.
	maxPauseWhileDown = 8 * time.Second
)

type Config struct {
	Backend  address.Backend
	TLS      func() *tls.Config // returns a new one each time
	OnlyGRPC bool
	// Knocks, unless it is zero, has the server's listener followed once it has been up.
	Knocks Knocks
	// Ciphers, if set, has the server followed: it is asked which of them it takes.
	Ciphers []uint16
	// Log is told of each change. Lines that traffic could repeat go to Observer.
	Log      *zap.Logger
	Observer *observe.Observer
}

// Monitor follows one backend. Until Watch is called it sends no request, and goes
// by knocks and by what Dialed tells it.
type Monitor struct {
	ctx          context.Context
	log, sampled *zap.Logger
	contain      func(func())            // logs a panic
	failure      atomic.Pointer[Failure] // nil while the backend is up
	offer        atomic.Pointer[Offer]   // nil unless it is up and followed
	watching     atomic.Bool
	beenUp       atomic.Bool
	doubt        atomic.Pointer[doubt]
	asks         chan ask
	replaced     atomic.Bool // the listener has closed or opened since the last probe
	listener     listener

	// The rest belongs to the goroutine that watches.
	examiner examiner
	witness  *witness
	examined time.Time
	pause    time.Duration
	followed string // the offer that was last logged
}

// doubt is a sign from the traffic that the witness is wrong.
type doubt struct{ dialError error }

// ask is a request for a probe.
type ask struct {
	done     chan struct{}
	forOffer bool
}

// NewMonitor returns a monitor that lasts until ctx ends.
func NewMonitor(ctx context.Context, config Config) *Monitor {
	name := zap.String("backend", config.Backend.Address)
	m := &Monitor{
		ctx: ctx, log: config.Log.With(name), sampled: config.Observer.Log.With(name), asks: make(chan ask),
		listener: listener{Knocks: config.Knocks, suspicion: make(chan struct{}, 1)},
		examiner: examiner{address: config.Backend, tls: config.TLS, http2: config.OnlyGRPC, ciphers: config.Ciphers},
	}
	m.contain = func(f func()) {
		if crash := panics.Guard(f); crash != nil {
			config.Observer.Ended(config.Backend.Address, crash)
		}
	}
	m.failure.Store(unanswered)
	return m
}

// Up reports whether the backend could be used when it was last seen.
func (m *Monitor) Up() bool { return m.failure.Load() == nil && !m.Refusing() }

func (m *Monitor) HasBeenUp() bool { return m.beenUp.Load() }

// Watch starts probing. Later calls do nothing.
func (m *Monitor) Watch() {
	if !m.watching.Swap(true) {
		go m.watch()
	}
}

// Check probes a watched backend now. If ctx ends first, the last finding stands.
func (m *Monitor) Check(ctx context.Context) error {
	m.knock(ctx)
	m.ask(ctx, false)
	if refusal := m.listener.refusal.Load(); refusal != nil {
		return fmt.Errorf("%w; the traffic ports refuse connections until it accepts them again", refusal)
	}
	if failure := m.failure.Load(); failure != nil {
		return failure
	}
	return nil
}

// Offer returns what a followed server takes of TLS. It waits if the server may
// have changed, so that the last one's offer is never taken for the next one's.
func (m *Monitor) Offer(ctx context.Context) (*Offer, error) {
	if offer := m.offer.Load(); offer.holds() {
		return offer, nil
	}
	for m.ask(ctx, true) {
		if offer := m.offer.Load(); offer != nil {
			return offer, nil
		}
		if failure := m.failure.Load(); !failure.isSlowness() {
			return nil, cmp.Or(failure, unanswered)
		}
	}
	return nil, unanswered
}

func (m *Monitor) ask(ctx context.Context, forOffer bool) (answered bool) {
	done := make(chan struct{})
	for asks := m.asks; ; asks = nil {
		select {
		case asks <- ask{done, forOffer}:
		case <-done:
			return true
		case <-m.ctx.Done():
			return false
		case <-ctx.Done():
			return false
		}
	}
}

// Dialed takes the outcome of a pool's attempt to connect.
// If that was refused, the traffic ports refuse by the time that it returns.
func (m *Monitor) Dialed(err error) {
	if err == nil && !m.failure.Load().isMistake() {
		m.noteUp()
	} else if IsRefusal(err) && !m.Refusing() {
		m.knock(m.ctx)
	}
	switch watching := m.watching.Load(); {
	case watching && err != nil:
		m.doubt.Store(&doubt{err})
	case watching:
	case err != nil:
		m.record(unreachable(err), m.sampled)
	default:
		m.record(nil, m.sampled)
	}
}

// Doubt has the next probe look past the witness, after a sign that the server
// wants TLS. That is no news of one that is known to take it.
func (m *Monitor) Doubt() {
	if offer := m.offer.Load(); offer == nil || !offer.TLS() {
		m.doubt.CompareAndSwap(nil, &doubt{})
	}
}

func (m *Monitor) watch() {
	defer m.keep(nil)
	ticks := time.Tick(probePeriod)
	for next := (ask{}); m.ctx.Err() == nil; {
		m.contain(func() { m.probe(next) })
		if next.done != nil {
			close(next.done)
		}
		select {
		case <-m.ctx.Done():
		case <-ticks:
			next = ask{}
		case next = <-m.asks:
		}
	}
}

// probe does the least that brings the finding up to date.
func (m *Monitor) probe(why ask) {
	if m.replaced.Swap(false) {
		m.keep(nil)
		m.pause, m.examiner.deaf = 0, false
	}
	if m.Refusing() {
		return
	}
	age, up, doubt := time.Since(m.examined), m.Up(), m.doubt.Swap(nil)
	trusted := m.witness.stands() && (doubt == nil || !up)
	asked := why.done != nil && !why.forOffer
	switch {
	case why.forOffer && !m.failure.Load().isMistake() && !m.offer.Load().holds():
		m.examine(false)
	case age >= renewPeriod, !trusted && age >= m.pause:
		m.examine(trusted)
	case up && (!trusted || asked && !m.examiner.address.TLS): // no server minds a plain connect
		if w, err := m.examiner.touch(m.ctx); err != nil {
			m.examine(false)
		} else if w != nil {
			m.keep(w)
		}
	}
	if doubt != nil && doubt.dialError != nil && up && m.Up() {
		m.sampled.Warn("a pool could not connect to the backend, though a probe can", zap.Error(doubt.dialError))
	}
}

// examine is routine if it only renews a finding whose witness stands.
func (m *Monitor) examine(routine bool) {
	w, offer, failure := m.examiner.learn(m.ctx)
	if old := m.offer.Load(); failure.isSlowness() && old.holds() && old.witness != nil {
		w.close()
		m.examined = time.Now() // it is the same server, and its offer stands
		return
	}
	defer m.keep(w)
	if m.ctx.Err() != nil {
		return
	}
	if m.offer.Store(offer); offer != nil && offer.String() != m.followed {
		m.followed = offer.String()
		m.log.Info("following the backend", zap.String("tls", m.followed))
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
	if m.witness = w; w.stands() {
		w.guard(m.contain, m.Suspect)
	} else {
		w.close()
		m.witness = nil
	}
}

// record logs a change, but not a good start.
func (m *Monitor) record(failure *Failure, log *zap.Logger) (changed bool) {
	before := m.failure.Swap(failure)
	if failure == nil {
		m.noteUp()
	}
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
