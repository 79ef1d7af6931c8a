package backend

import (
	"context"

	"github.com/splitproxy/splitproxy/pool"
	"github.com/splitproxy/splitproxy/proxy/internal/grpcwire"
	"github.com/splitproxy/splitproxy/proxy/internal/h2"
	"github.com/splitproxy/splitproxy/proxy/internal/stream"
)

// primePath is a method that no backend implements.
const primePath = "/splitproxy.Pool/Prime"

// H2C is a pool for gRPC, or for Connect.
type H2C struct{ conns *pool.H2C[h2cConn] }

func NewH2C(config Config) *H2C {
	p := new(H2C)
	p.conns = pool.NewH2C(func(ctx context.Context) (h2cConn, error) {
		sock, err := config.dial(ctx)
		if err != nil {
			return h2cConn{}, err
		}
		conn := h2.NewClient(sock, config.Budget, h2.Client{Room: p.conns.Wake, Leaving: config.Leaving, Primer: primer})
		return h2cConn{conn, &config, sock.Scheme(), false}, nil
	})
	return p
}

func (p *H2C) Open(b *stream.Batch, head *stream.Head, end bool, handler stream.Handler) (s stream.Stream, err error) {
	err = stream.ErrNoRoom
	p.conns.Offer(func(conn h2cConn) bool {
		s, err = conn.Open(b, head, end, handler)
		return err != stream.ErrNoRoom //nolint:errorlint // Open does not wrap it
	})
	return s, err
}

func (p *H2C) Wait(w stream.Waiter) (leave func(), err error) {
	return p.conns.Wait(h2cWaiter{w, p})
}

type h2cWaiter struct {
	stream.Waiter
	pool *H2C
}

func (w h2cWaiter) Offer(conn h2cConn) bool { return w.Waiter.Offer(conn) }

// Fail first tries a server that has stopped accepting, but not yet serving.
func (w h2cWaiter) Fail(err error) {
	served := w.pool.conns.Offer(func(conn h2cConn) bool {
		conn.onNotice = true
		return w.Offer(conn)
	})
	if !served {
		w.Waiter.Fail(err)
	}
}

type h2cConn struct {
	*h2.Conn
	config   *Config
	scheme   string
	onNotice bool
}

func (c h2cConn) Run() error {
	ended := make(chan error, 1)
	c.Start(func(err error) { ended <- err })
	err := <-ended
	c.config.Ended(err, c.Settle(context.Background()) != nil)
	return err
}

func (c h2cConn) Open(b *stream.Batch, head *stream.Head, end bool, handler stream.Handler) (stream.Stream, error) {
	head.Scheme = c.scheme // Kestrel resets a stream whose scheme is not its connection's
	return c.Conn.Open(b, head, end, handler, c.onNotice)
}

// primer returns the call that must open a new connection ahead of this one, if
// any. cmux closes a connection whose first request is not exactly
// application/grpc, and the user's own call may be neither changed nor repeated.
func primer(first *stream.Head) *stream.Head {
	if kind := first.Fields.Get("content-type"); kind == grpcwire.Native || !grpcwire.Is(kind, grpcwire.Native) {
		return nil
	}
	return &stream.Head{
		Method: "POST", Scheme: first.Scheme, Target: primePath, Authority: "localhost",
		Fields: stream.Fields{{Name: "content-type", Value: grpcwire.Native}, {Name: "te", Value: "trailers"}},
	}
}
