package backend

import (
	"context"
	"errors"
	"net"
	"net/http"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/splitproxy/splitproxy/proxy/internal/socket"
	"github.com/splitproxy/splitproxy/proxy/internal/stream"
)

// A server that has declined HTTP/2 is left alone for this long, and for ten times
// as long as it kept streams waiting.
const declinePeriod = 5 * time.Second

// connectPool has HTTP/2 connections for Connect's streams, which need them for
// full duplex. They are not the gRPC pool's, which cmux has given to a gRPC server.
type connectPool struct {
	*H2C
	declinedUntil atomic.Pointer[time.Time]
}

func newConnectPool(config Config) *connectPool {
	p, sounded := new(connectPool), config
	sounded.Dial = func(ctx context.Context) (*socket.Conn, error) {
		began := time.Now()
		err := soundOut(ctx, config)
		if err == nil {
			return config.Dial(ctx)
		}
		if !errors.Is(err, syscall.ECONNREFUSED) { // which says nothing of the server that comes next
			p.declinedUntil.Store(new(time.Now().Add(declinePeriod + 10*time.Since(began))))
		}
		return nil, err
	}
	p.H2C = NewH2C(sounded)
	return p
}

// soundOut learns whether the server takes Connect over HTTP/2, from requests that
// run nothing. It sends two on one connection, because a web server behind cmux
// may answer the first and then hang up over an ack of cmux's own SETTINGS.
func soundOut(ctx context.Context, config Config) error {
	sock, err := config.Dial(ctx)
	if err != nil {
		return err
	}
	sock.Detach()
	defer func() { _ = sock.Close() }()
	transport := http.Transport{
		Protocols:   new(http.Protocols),
		DialContext: func(context.Context, string, string) (net.Conn, error) { return sock.NetConn(), nil },
	}
	transport.Protocols.SetUnencryptedHTTP2(true) // any TLS is the socket's
	conn, err := transport.NewClientConn(ctx, "http", "localhost:80")
	if err != nil {
		return err
	}
	request, _ := http.NewRequestWithContext(ctx, http.MethodOptions, sock.Scheme()+"://localhost"+primePath, nil)
	request.Header.Set("Content-Type", "application/connect+proto")
	for range 2 {
		response, err := conn.RoundTrip(request)
		if err != nil {
			return err
		}
		_ = response.Body.Close()
		if response.StatusCode == http.StatusUnsupportedMediaType || response.Header.Get("Grpc-Status") != "" {
			return errors.New("the backend takes only gRPC over HTTP/2")
		}
	}
	return nil
}

func (p *connectPool) declined() bool {
	until := p.declinedUntil.Load()
	return until != nil && time.Now().Before(*until)
}

// preference tries one pool before another. A stream moves on only while it is
// unsent, so none runs twice.
type preference struct {
	first *connectPool
	next  stream.Pool
}

func (p preference) Open(b *stream.Batch, head *stream.Head, end bool, handler stream.Handler) (stream.Stream, error) {
	if p.first.declined() {
		return p.next.Open(b, head, end, handler)
	}
	return p.first.Open(b, head, end, handler)
}

func (p preference) Wait(w stream.Waiter) (leave func(), err error) {
	if p.first.declined() {
		return p.next.Wait(w)
	}
	waiting, stop := context.WithCancel(context.Background())
	leaveFirst, err := p.first.Wait(movingWaiter{w, p.next, waiting})
	if err != nil {
		stop()
		return nil, err
	}
	return func() { stop(); leaveFirst() }, nil
}

type movingWaiter struct {
	stream.Waiter
	next    stream.Pool
	waiting context.Context
}

func (w movingWaiter) Fail(error) {
	if w.Offer(w.next) {
		return
	}
	if leave, err := w.next.Wait(w.Waiter); err != nil {
		w.Waiter.Fail(err)
	} else {
		context.AfterFunc(w.waiting, leave)
	}
}
