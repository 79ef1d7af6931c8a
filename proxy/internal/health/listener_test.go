package health

import (
	"context"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"

	"github.com/splitproxy/splitproxy/proxy/internal/observe"
)

const period = 100 * time.Millisecond

// port is a server's listener, and what the monitor has said of it.
type port struct {
	*Monitor
	t       *testing.T
	answers atomic.Bool

	mu              sync.Mutex
	answer          error
	delay           time.Duration
	knocks, changes int
	refusing        bool
}

func withPort(t *testing.T, test func(*port)) {
	synctest.Test(t, func(t *testing.T) {
		p := &port{t: t}
		ctx, cancel := context.WithCancel(context.Background())
		defer func() { cancel(); time.Sleep(time.Second) }()
		p.Monitor = NewMonitor(ctx, Config{
			Log: zap.NewNop(), Observer: observe.New(zap.NewNop(), false, false),
			Knocks: Knocks{Knock: p.knocked, Answers: p.answers.Load, Period: period, Refusing: p.told},
		})
		test(p)
	})
}

func (p *port) knocked(ctx context.Context) error {
	p.mu.Lock()
	p.knocks++
	answer, delay := p.answer, p.delay
	p.mu.Unlock()
	select {
	case <-time.After(delay):
		return answer
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (p *port) told(refusing bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.refusing = refusing
	p.changes++
}

func (p *port) set(answer error, delay time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.answer, p.delay = answer, delay
}

func (p *port) after(d time.Duration, refusing bool, changes int) (knocks int) {
	p.t.Helper()
	time.Sleep(d)
	synctest.Wait()
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.refusing != refusing || p.changes != changes {
		p.t.Fatalf("refusing is %t after %d changes, want %t after %d", p.refusing, p.changes, refusing, changes)
	}
	return p.knocks
}

func TestARefusalIsKnownAtOnceAndAReturnWithinMilliseconds(t *testing.T) {
	for name, sign := range map[string]func(*port){
		"a close":        func(p *port) { p.Suspect() },
		"a refused dial": func(p *port) { p.Dialed(syscall.ECONNREFUSED) },
	} {
		t.Run(name, func(t *testing.T) {
			withPort(t, func(p *port) {
				p.Dialed(nil)
				p.after(period/2, false, 0)
				p.set(syscall.ECONNREFUSED, 0)
				sign(p)
				p.after(0, true, 1)
				p.after(time.Minute, true, 1)
				p.set(nil, 0)
				p.after(10*time.Millisecond, false, 2)
			})
		})
	}
}

func TestAListenerThatClosesLateOrAloneIsNoticed(t *testing.T) {
	withPort(t, func(p *port) {
		p.Dialed(nil)
		p.Suspect()
		p.after(time.Millisecond, false, 0)
		p.set(syscall.ECONNREFUSED, 0)
		p.after(2*knockGap, true, 1)
		p.set(nil, 0)
		p.after(time.Minute, false, 2)
		p.set(syscall.ECONNREFUSED, 0)
		p.after(period+knockGap, true, 3)
	})
}

func TestOnlyARefusalShutsThePortsAndOnlyASignOfLifeOpensThem(t *testing.T) {
	withPort(t, func(p *port) {
		p.set(syscall.ECONNREFUSED, 0)
		p.Dialed(syscall.ECONNREFUSED)
		if knocks := p.after(time.Minute, false, 0); knocks > 0 {
			t.Error("a server that has never been up is knocked at")
		}
		p.set(nil, time.Hour) // a full accept queue
		p.Dialed(nil)
		p.after(time.Minute, false, 0)
		p.set(syscall.EMFILE, 0)
		p.after(time.Minute, false, 0)
		p.set(syscall.ECONNREFUSED, 0)
		p.after(time.Minute, true, 1)
		p.set(syscall.EMFILE, 0)
		p.after(time.Minute, true, 1)
		p.set(syscall.EAGAIN, 0) // a full queue at a Unix socket
		p.after(time.Minute, false, 2)
		p.set(syscall.ECONNREFUSED, 0)
		p.after(time.Minute, true, 3)
		p.set(nil, time.Hour) // it returns with its queue full
		p.after(2*knockTimeout, false, 4)
	})
}

func TestASlowKnockDoesNotOverruleALaterOne(t *testing.T) {
	withPort(t, func(p *port) {
		p.set(nil, time.Hour)
		p.Dialed(nil)
		p.after(2*period, false, 0)
		p.set(syscall.ECONNREFUSED, 0)
		p.Dialed(syscall.ECONNREFUSED)
		p.after(0, true, 1)
		p.after(time.Minute, true, 1)
	})
}

func TestManyClosesCostFewKnocks(t *testing.T) {
	withPort(t, func(p *port) {
		p.Dialed(nil)
		for range 10_000 {
			p.Suspect()
			time.Sleep(100 * time.Microsecond)
		}
		busy := p.after(time.Second, false, 0)
		if idle := p.after(time.Second, false, 0) - busy; busy > 520 || idle > 10 {
			t.Errorf("%d knocks in a busy second, and %d in an idle one", busy, idle)
		}
	})
}

func TestAnAnswerSavesOnlyARoutineKnockAtAServerThatAccepts(t *testing.T) {
	withPort(t, func(p *port) {
		p.answers.Store(true)
		p.Dialed(nil)
		if knocks := p.after(time.Minute, false, 0); knocks > 0 {
			t.Errorf("%d knocks at a server that answers", knocks)
		}
		p.set(syscall.ECONNREFUSED, 0)
		p.Suspect()
		p.after(0, true, 1)
		p.after(time.Minute, true, 1)
		p.set(nil, 0)
		p.after(10*time.Millisecond, false, 2)
	})
}
