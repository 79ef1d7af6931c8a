package pool

import (
	"context"
	"slices"
	"sync"
	"time"
)

const (
	// idleTimeout is under the 60 s and 75 s after which common servers close an
	// idle connection, so that we seldom reuse one just as they do.
	idleTimeout = 30 * time.Second
	sweepPeriod = 2 * time.Second
)

// Exclusive is a connection that carries one request at a time.
type Exclusive interface {
	// Quiet reports, without waiting, whether the backend has neither sent
	// anything nor closed its side.
	Quiet() bool
	Close() error
}

// HTTP1 is the pool for web requests. It reuses the warmest connection first, so
// that a surplus goes cold and is closed.
type HTTP1[C Exclusive] struct {
	dial func(context.Context) (C, error)

	mu      sync.Mutex
	idle    []idleConn[C]
	open    int
	sweeper *time.Timer // set while a sweep is due
	closed  bool
}

type idleConn[C Exclusive] struct {
	conn  C
	since time.Time
}

// NewHTTP1 returns an empty pool.
func NewHTTP1[C Exclusive](dial func(context.Context) (C, error)) *HTTP1[C] {
	return &HTTP1[C]{dial: dial}
}

// Len returns the number of open connections, idle or in use.
func (p *HTTP1[C]) Len() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.open
}

// Get returns a connection, which the caller must Put or Discard. A reused one
// may turn out to have been closed a moment ago.
func (p *HTTP1[C]) Get(ctx context.Context) (conn C, reused bool, err error) {
	for conn, reused = p.Idle(); reused; conn, reused = p.Idle() {
		if conn.Quiet() {
			return conn, true, nil
		}
		p.Discard(conn)
	}
	conn, err = p.Dial(ctx)
	return conn, false, err
}

// Dial is Get for a request that must not risk a reused connection.
func (p *HTTP1[C]) Dial(ctx context.Context) (conn C, err error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	if conn, err = p.dial(ctx); err == nil {
		p.mu.Lock()
		p.open++
		p.mu.Unlock()
	}
	return conn, err
}

// Idle is Get for a caller that cannot wait. It neither dials nor asks whether
// the connection is quiet.
func (p *HTTP1[C]) Idle() (conn C, ok bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	last := len(p.idle) - 1
	if last < 0 {
		return conn, false
	}
	conn = p.idle[last].conn
	p.idle = slices.Delete(p.idle, last, last+1)
	return conn, true
}

// Put returns a connection whose last response was read to its end.
func (p *HTTP1[C]) Put(conn C) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		p.discard(conn)
		return
	}
	p.idle = append(p.idle, idleConn[C]{conn, time.Now()})
	if p.sweeper == nil {
		p.sweeper = time.AfterFunc(sweepPeriod, p.sweep)
	}
}

// Discard closes a connection that cannot be reused.
func (p *HTTP1[C]) Discard(conn C) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.discard(conn)
}

func (p *HTTP1[C]) discard(conn C) {
	p.open--
	_ = conn.Close()
}

func (p *HTTP1[C]) sweep() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.idle = slices.DeleteFunc(p.idle, func(idle idleConn[C]) bool {
		age := time.Since(idle.since)
		stale := p.closed || age > idleTimeout || age >= sweepPeriod && !idle.conn.Quiet()
		if stale {
			p.discard(idle.conn)
		}
		return stale
	})
	if p.sweeper != nil {
		p.sweeper.Stop()
		p.sweeper = nil
	}
	if len(p.idle) > 0 {
		p.sweeper = time.AfterFunc(sweepPeriod, p.sweep)
	}
}

// Close closes the idle connections, and the others as they are returned.
func (p *HTTP1[C]) Close() {
	p.mu.Lock()
	p.closed = true
	p.mu.Unlock()
	p.sweep()
}
