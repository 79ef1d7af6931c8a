// Package backend makes a stream.Pool of each of the two pools. It knows what
// servers need of a connection, and nothing of clients.
package backend

import (
	"context"

	"github.com/splitproxy/splitproxy/proxy/internal/budget"
	"github.com/splitproxy/splitproxy/proxy/internal/panics"
	"github.com/splitproxy/splitproxy/proxy/internal/socket"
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

// dial makes a panic the error of one request.
func (c *Config) dial(ctx context.Context) (_ *socket.Conn, err error) {
	defer panics.Catch(func(crash error) { c.Ended(crash, false); err = crash })
	return c.Dial(ctx)
}
