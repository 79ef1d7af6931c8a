// Package web serves web requests, whether they arrive as HTTP/1.x or as HTTP/2
// streams, and forwards them over HTTP/1.1 connections of their own pool.
package web

import (
	"cmp"
	"context"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"

	"github.com/splitproxy/splitproxy/pool"
	"github.com/splitproxy/splitproxy/proxy/internal/budget"
	"github.com/splitproxy/splitproxy/proxy/internal/fault"
	"github.com/splitproxy/splitproxy/proxy/internal/grpcwire"
	"github.com/splitproxy/splitproxy/proxy/internal/h2"
	"github.com/splitproxy/splitproxy/proxy/internal/observe"
	"github.com/splitproxy/splitproxy/proxy/internal/origin"
)

// Config is what a Server needs.
type Config struct {
	Pool     *pool.HTTP1[*Backend]
	Budget   *budget.Budget
	Requests *budget.Slots
	Observer *observe.Observer
	Retries  prometheus.Counter
	// SuspectTLS is called when the backend behaves like one that wants TLS.
	SuspectTLS func()
	// Translator, if set, takes the requests that it claims.
	Translator    Translator
	HeaderTimeout time.Duration
}

// Translator answers some web requests by other means than HTTP/1.1.
type Translator interface {
	Claims(*http.Request) bool
	// Translate reports whether its response is whole.
	Translate(http.ResponseWriter, *http.Request) bool
}

// Server is the web path.
type Server struct {
	Config
	ctx      context.Context
	cancel   context.CancelFunc
	http1    *http.Server
	listener *handoff
}

type connKey struct{}

// NewServer starts a server, which waits to be given connections and streams.
func NewServer(config Config) *Server {
	s := &Server{Config: config}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	s.listener = &handoff{conns: make(chan net.Conn), done: s.ctx.Done()}
	errorLog, _ := zap.NewStdLogAt(config.Observer.Log, zap.ErrorLevel)
	s.http1 = &http.Server{
		Handler:                      http.HandlerFunc(s.serveHTTP1),
		DisableGeneralOptionsHandler: true,
		ReadHeaderTimeout:            config.HeaderTimeout,
		MaxHeaderBytes:               h2.MaxHeaderListSize,
		ErrorLog:                     errorLog,
		BaseContext:                  func(net.Listener) context.Context { return s.ctx },
		ConnContext: func(ctx context.Context, c net.Conn) context.Context {
			return context.WithValue(ctx, connKey{}, c)
		},
		ConnState: func(c net.Conn, state http.ConnState) {
			if state == http.StateIdle {
				c.(*Conn).awaitHead()
			}
		},
	}
	go func() { _ = s.http1.Serve(s.listener) }() // until Close
	return s
}

// Close ends every request, and closes the pool.
func (s *Server) Close() {
	s.cancel()
	s.Pool.Close()
}

// admit takes a slot for a request, or returns the reason to refuse it.
func (s *Server) admit(client *origin.Client, over h2.Limit) *fault.Fault {
	refusal := cmp.Or(client.Refusal, fault.OfRequest(over))
	switch {
	case refusal != nil:
	case s.Budget.Spent():
		refusal = fault.BufferBudget
	case !s.Requests.Take(1):
		refusal = fault.WebRequests
	default:
		return nil
	}
	s.Observer.Refused(refusal.Limit)
	return refusal
}

func protocolOf(contentType string, websocket bool) observe.Protocol {
	switch {
	case websocket:
		return observe.WebSocket
	case grpcwire.IsWeb(contentType):
		return observe.GRPCWeb
	case grpcwire.Is(contentType, grpcwire.Native):
		return observe.GRPC
	}
	return observe.Web
}

// handoff is the net.Listener through which sniffed connections reach net/http.
type handoff struct {
	conns chan net.Conn
	done  <-chan struct{}
}

func (h *handoff) Accept() (net.Conn, error) {
	select {
	case conn := <-h.conns:
		return conn, nil
	case <-h.done:
		return nil, net.ErrClosed
	}
}

func (h *handoff) Close() error   { return nil }
func (h *handoff) Addr() net.Addr { return &net.TCPAddr{} }
