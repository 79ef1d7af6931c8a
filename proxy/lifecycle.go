package proxy

import (
	"context"
	"fmt"
	"runtime"
	"time"

	"go.uber.org/zap"

	"github.com/splitproxy/splitproxy/proxy/internal/front"
	"github.com/splitproxy/splitproxy/proxy/internal/poll"
)

// stuckAfter is thousands of times the longest round that a worker has reason for.
const stuckAfter = 5 * time.Second

// Live fails if a worker has stopped turning, which only a restart mends. The
// first failure logs every goroutine's stack. It never depends on the backend.
func (p *Proxy) Live() error {
	stuck := poll.Stuck()
	if stuck < stuckAfter {
		return nil
	}
	p.logStacks.Do(func() {
		stacks := make([]byte, 1<<20)
		stacks = stacks[:runtime.Stack(stacks, true)]
		p.config.Logger.Error("a worker has stopped turning", zap.Duration("for", stuck), zap.ByteString("stacks", stacks))
	})
	return fmt.Errorf("a worker has not turned for %v; the log has the stacks", stuck.Round(time.Second))
}

const (
	// After the drain, calls get this long to finish the message that they are in,
	// and then clients get this long to read the errors that end the rest.
	boundaryTimeout = 200 * time.Millisecond
	cutTimeout      = 300 * time.Millisecond
)

// Shutdown stops accepting within 200 ms, asks clients to leave, and waits for open requests
// and WebSockets. If ctx ends first, it ends the remaining calls as UNAVAILABLE,
// breaks the remaining web transfers and returns ctx's error.
func (p *Proxy) Shutdown(ctx context.Context) error {
	p.stopAccepting()
	if p.ownLog != nil {
		defer func() { _ = p.ownLog.Flush() }()
	}
	defer p.front.Close()
	busy := p.front.Drain(ctx, front.QuietTime)

	p.paths.relay.Cut()
	p.drainFor(boundaryTimeout)
	p.stopRest()
	p.pools.Close()
	p.drainFor(cutTimeout)
	if busy {
		return ctx.Err()
	}
	return nil
}

func (p *Proxy) drainFor(timeout time.Duration) {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	p.front.Drain(ctx, 0)
}
