package proxy

import (
	"context"
	"time"
)

const (
	drainTick = 25 * time.Millisecond
	// An idle connection is left alone for this many ticks, because a request
	// may be on its way to it (rule 7).
	quietTicks = 8
	// After the drain, calls get this long to finish the message that they are in,
	// and then clients get this long to read the errors that end the rest.
	boundaryTimeout = 200 * time.Millisecond
	cutTimeout      = 300 * time.Millisecond
)

// Shutdown stops accepting, asks clients to leave, and waits for open requests
// and WebSockets. If ctx ends first, it ends the remaining calls as UNAVAILABLE,
// breaks the remaining web transfers and returns ctx's error.
func (p *Proxy) Shutdown(ctx context.Context) error {
	p.stopAccepting()
	defer p.flushLog()
	defer p.clients.close()
	busy := p.drain(ctx, quietTicks)

	p.relay.Cut()
	p.drainFor(boundaryTimeout)
	p.closePaths()
	p.drainFor(cutTimeout)
	if busy {
		return ctx.Err()
	}
	return nil
}

func (p *Proxy) drainFor(timeout time.Duration) {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	p.drain(ctx, 0)
}

// drain closes connections that have been idle for more than quiet ticks, until
// none is left or ctx ends. It reports whether any was still at work.
func (p *Proxy) drain(ctx context.Context, quiet int) (busy bool) {
	ticker := time.NewTicker(drainTick)
	defer ticker.Stop()
	idleTicks := make(map[*client]int)
	for {
		busy = false
		sessions := p.clients.retire()
		for c, s := range sessions {
			if s != nil {
				s.Retire()
			}
			idleTicks[c]++
			switch {
			case s != nil && !s.Idle():
				busy, idleTicks[c] = true, 0
			case idleTicks[c] <= quiet:
			case s != nil:
				s.CloseIfIdle()
			default:
				_ = c.sock.Close()
			}
		}
		if len(sessions) == 0 {
			return false
		}
		select {
		case <-ctx.Done():
			return busy
		case <-ticker.C:
		}
	}
}
