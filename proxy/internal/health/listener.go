package health

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/splitproxy/splitproxy/proxy/internal/poll"
)

const (
	// A dying server may close its listener just after its connections, so one knock
	// is not enough. The pause between them doubles, from knockGap to Knocks.Period.
	knockGap = 2 * time.Millisecond
	// While the server refuses, it is knocked at this many times in each period.
	knocksWhileRefusing = 20
	knockTimeout        = time.Second
)

// Knocks says how to ask whether a server's listener is open.
type Knocks struct {
	Knock func(context.Context) error
	// Answers saves a routine knock by returning true. It is not asked once a refusal is
	// known, because one connect in thousands to a closed port reaches its own socket.
	Answers func() bool
	// Period is the time between knocks while nothing suggests a change.
	Period time.Duration
	// Seen means that the server accepts each knock, so they are kept few.
	Seen bool
	// Refusing is told of each change, one at a time.
	Refusing func(bool)
}

// listener follows whether a server that has been up accepts connections. Only the
// kernel's refusal counts against it: a slow server is silent.
type listener struct {
	Knocks
	suspicion chan struct{}
	refusal   atomic.Pointer[Failure] // nil while it accepts

	mu     sync.Mutex
	latest time.Time // when the knock that refusal reflects began
}

// IsRefusal reports whether err says that nothing listens at an address.
func IsRefusal(err error) bool {
	return errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, syscall.ENOENT)
}

// Suspect has the listener looked at now. It never waits.
func (m *Monitor) Suspect() { poll.Signal(m.listener.suspicion) }

func (m *Monitor) Refusing() bool { return m.listener.refusal.Load() != nil }

// Mirrored reports whether clients are to meet the server's absence as they would
// without us. A mistake in our settings is explained instead.
func (m *Monitor) Mirrored() bool {
	return m.listener.Refusing != nil && m.beenUp.Load() && !m.failure.Load().isMistake()
}

func (m *Monitor) noteUp() {
	if !m.beenUp.Swap(true) && m.listener.Refusing != nil {
		go m.watchListener()
	}
}

func (m *Monitor) watchListener() {
	l := &m.listener
	for pause := l.Period; ; pause = min(2*pause, l.Period) {
		if m.Refusing() {
			pause = min(pause, l.Period/knocksWhileRefusing)
		} else if l.Seen {
			pause = l.Period
		}
		select {
		case <-m.ctx.Done():
			return
		case <-time.After(pause):
			if !m.Refusing() && l.Answers() {
				continue
			}
		case <-l.suspicion:
			pause = knockGap / 2
		}
		m.contain(func() { m.knock(m.ctx) })
		time.Sleep(knockGap)
	}
}

// knock may run on several goroutines, so that none waits behind a full accept queue.
func (m *Monitor) knock(ctx context.Context) {
	l, begun := &m.listener, time.Now()
	if l.Refusing == nil || !m.beenUp.Load() {
		return
	}
	limited, cancel := context.WithTimeout(ctx, knockTimeout)
	defer cancel()
	err := l.Knock(limited)
	refused := IsRefusal(err)
	if ctx.Err() != nil || err != nil && !refused && !isTimeout(err) { // as a busy Unix socket's EAGAIN is
		return // such as our own lack of descriptors
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if begun.Before(l.latest) {
		return
	}
	if l.latest = begun; refused == m.Refusing() {
		return
	}
	m.offer.Store(nil)
	m.replaced.Store(true)
	if l.Refusing(refused); refused {
		l.refusal.Store(unreachable(err))
		m.record(unreachable(err), m.log)
		m.log.Info("the traffic ports refuse connections, as the backend does")
		m.Suspect()
	} else {
		l.refusal.Store(nil)
		m.log.Info("the traffic ports accept connections again")
		if !m.watching.Load() {
			m.record(nil, m.log)
		}
	}
}
