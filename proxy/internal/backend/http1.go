package backend

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"

	"github.com/splitproxy/splitproxy/pool"
	"github.com/splitproxy/splitproxy/proxy/internal/h1"
	"github.com/splitproxy/splitproxy/proxy/internal/stream"
)

// HTTP1 is the pool for web requests. They reach it through a lease.
type HTTP1 struct {
	conns  *pool.HTTP1[*h1.Conn]
	cancel context.CancelFunc
}

func NewHTTP1(config Config) *HTTP1 {
	running, cancel := context.WithCancel(context.Background())
	p := &HTTP1{cancel: cancel}
	p.conns = pool.NewHTTP1(func(ctx context.Context) (*h1.Conn, error) {
		sock, err := config.dial(ctx)
		if err != nil {
			return nil, err
		}
		conn := h1.NewClient(sock, config.Budget)
		forget := context.AfterFunc(running, func() { _ = conn.Close() })
		conn.Start(func(err error) {
			forget()
			config.Ended(err, errors.Is(err, stream.ErrUnanswered))
		})
		return conn, nil
	})
	return p
}

func (p *HTTP1) Return(conn *h1.Conn, reusable bool) {
	if reusable {
		p.conns.Put(conn)
	} else {
		p.conns.Discard(conn)
	}
}

func (p *HTTP1) Close() {
	p.cancel()
	p.conns.Close()
}

// lease is an HTTP/1.1 pool as one client connection sees it. Some servers
// remember NTLM and Negotiate by connection, so a connection that has carried
// either belongs to its lease from then on, and ends with it.
type lease struct {
	pool   *HTTP1
	own    atomic.Pointer[h1.Conn] // idle
	closed atomic.Bool
}

func signsIn(head *stream.Head) bool {
	for i := range head.Fields {
		if f := &head.Fields[i]; f.Is("authorization") || f.Is("proxy-authorization") {
			value := strings.TrimLeft(f.Value, " \t")
			for _, scheme := range [...]string{"NTLM", "Negotiate", "Kerberos"} {
				if len(value) >= len(scheme) && strings.EqualFold(value[:len(scheme)], scheme) {
					return true
				}
			}
		}
	}
	return false
}

func (s *lease) Open(b *stream.Batch, head *stream.Head, end bool, handler stream.Handler) (stream.Stream, error) {
	lender := s.lenderFor(head)
	// The streams of one HTTP/2 connection may be those of many users.
	if head.Version != stream.HTTP2 || lender == s {
		if conn := s.own.Swap(nil); conn != nil {
			if opened := s.reuse(b, conn, head, end, handler, s); opened != nil {
				return opened, nil
			}
		}
	}
	for conn, ok := s.pool.conns.Idle(); ok; conn, ok = s.pool.conns.Idle() {
		if opened := s.reuse(b, conn, head, end, handler, lender); opened != nil {
			return opened, nil
		}
	}
	return nil, stream.ErrNoRoom
}

func (s *lease) lenderFor(head *stream.Head) h1.Lender {
	if signsIn(head) {
		return s
	}
	return s.pool
}

// reuse returns nil if the backend has just closed the connection. To find out
// costs a system call, which a request that has a retry is spared.
func (s *lease) reuse(b *stream.Batch, conn *h1.Conn, head *stream.Head, end bool, handler stream.Handler, lender h1.Lender) (opened stream.Stream) {
	if head.Repeatable() || conn.Quiet() {
		opened = conn.Open(b, head, end, handler, lender)
	}
	if opened == nil {
		s.pool.conns.Discard(conn)
	}
	return opened
}

func (s *lease) Wait(w stream.Waiter) (leave func(), err error) {
	if w.Retrying() {
		return s.pool.conns.WaitForNew(http1Waiter{w, s})
	}
	return s.pool.conns.Wait(http1Waiter{w, s})
}

type http1Waiter struct {
	stream.Waiter
	lease *lease
}

func (w http1Waiter) Offer(conn *h1.Conn) bool {
	offered := &offeredConn{lease: w.lease, conn: conn}
	done := w.Waiter.Offer(offered)
	if done && !offered.lent {
		w.lease.pool.conns.Put(conn)
	}
	return done
}

type offeredConn struct {
	lease *lease
	conn  *h1.Conn
	lent  bool
}

func (o *offeredConn) Open(b *stream.Batch, head *stream.Head, end bool, handler stream.Handler) (stream.Stream, error) {
	opened := o.conn.Open(b, head, end, handler, o.lease.lenderFor(head))
	if o.lent = opened != nil; !o.lent {
		return nil, stream.ErrNoRoom
	}
	return opened, nil
}

func (s *lease) Return(conn *h1.Conn, reusable bool) {
	if !reusable {
		s.pool.Return(conn, false)
		return
	}
	if s.keep(conn); s.closed.Load() {
		s.keep(nil)
	}
}

// keep ends the connection that the lease had before.
func (s *lease) keep(conn *h1.Conn) {
	if old := s.own.Swap(conn); old != nil {
		s.pool.conns.Discard(old)
	}
}
