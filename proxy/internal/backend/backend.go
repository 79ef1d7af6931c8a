// Package backend makes a stream.Pool of each of the two pools. It knows what
// servers need of a connection, and nothing of clients.
package backend

import (
	"context"

	"github.com/splitproxy/splitproxy/proxy/internal/budget"
	"github.com/splitproxy/splitproxy/proxy/internal/panics"
	"github.com/splitproxy/splitproxy/proxy/internal/socket"
	"github.com/splitproxy/splitproxy/proxy/internal/stream"
)

type Config struct {
	Budget *budget.Budget
	Dial   func(context.Context) (*socket.Conn, error)
	// Ended is told why each connection ended, and whether that was before the
	// backend had shown that it speaks the pool's protocol.
	Ended func(err error, unproven bool)
	// Leaving is told of each GOAWAY. It must not wait.
	Leaving func()
}

// guard makes a panic on a pool's goroutine the error of one request.
func (c *Config) guard(f func()) error {
	crash := panics.Guard(f)
	if crash != nil {
		c.Ended(crash, false)
	}
	return crash
}

func (c *Config) dial(ctx context.Context) (sock *socket.Conn, err error) {
	if crash := c.guard(func() { sock, err = c.Dial(ctx) }); crash != nil {
		return nil, crash
	}
	return sock, err
}

// waiter is a request in either pool's line.
type waiter struct {
	request stream.Waiter
	config  *Config
}

// offer calls spoil after a panic, which may have left half a request on conn.
func (w waiter) offer(conn stream.Opener, spoil func()) (done bool) {
	if crash := w.config.guard(func() { done = w.request.Offer(conn) }); crash != nil {
		spoil()
		w.Fail(crash)
		return true
	}
	return done
}

func (w waiter) Fail(err error) { _ = w.config.guard(func() { w.request.Fail(err) }) }
