package backend

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/splitproxy/splitproxy/pool"
	"github.com/splitproxy/splitproxy/proxy/internal/h1"
	"github.com/splitproxy/splitproxy/proxy/internal/stream"
)

// HTTP1 is the pool for web requests. They reach it through a lease.
type HTTP1 struct {
	conns  *pool.HTTP1[*h1.Conn]
	config Config
	cancel context.CancelFunc
	lent   atomic.Int32
}

// NewHTTP1 returns an empty pool.
func NewHTTP1(config Config) *HTTP1 {
	running, cancel := context.WithCancel(context.Background())
	p := &HTTP1{config: config, cancel: cancel}
	p.conns = pool.NewHTTP1(func(ctx context.Context) (*h1.Conn, error) {
		sock, err := config.dial(ctx)
		if err != nil {
			return nil, err
		}
		conn := h1.NewClient(sock, config.Budget)
		forget := context.AfterFunc(running, func() { _ = conn.Close() })
		conn.Start(func(err error) {
			forget()
			config.ended(err, errors.Is(err, stream.ErrUnanswered))
		})
		return conn, nil
	})
	return p
}

// Return implements h1.Lender.
func (p *HTTP1) Return(conn *h1.Conn, reusable bool) {
	p.lent.Add(-1)
	if reusable {
		p.conns.Put(conn)
	} else {
		p.conns.Discard(conn)
	}
}

// Close ends every connection and its stream.
func (p *HTTP1) Close() {
	p.cancel()
	p.conns.Close()
}
