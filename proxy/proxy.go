// Package proxy is splitproxy as a library: a reverse proxy that routes each
// request, never each connection, and sends gRPC over h2c and web requests over
// HTTP/1.1 through separate pools.
//
//	p, err := proxy.New(proxy.Config{Backend: "127.0.0.1:8080"})
//	...
//	go p.Serve(mainListener, webListener)
//	...
//	err = p.Shutdown(ctx)
//
// Both listeners take HTTP/1.x, h2c and TLS. The main one is safe behind an
// ingress that pools connections by address alone, as nginx does: it keeps a
// connection after an HTTP/1 request only if that connection can also take a
// call. The web one keeps every HTTP/1.1 connection alive.
package proxy

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"runtime"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/splitproxy/splitproxy/internal/defaults"
	"github.com/splitproxy/splitproxy/internal/logqueue"
	"github.com/splitproxy/splitproxy/proxy/internal/backend"
	"github.com/splitproxy/splitproxy/proxy/internal/budget"
	"github.com/splitproxy/splitproxy/proxy/internal/front"
	"github.com/splitproxy/splitproxy/proxy/internal/observe"
	"github.com/splitproxy/splitproxy/proxy/internal/origin"
	"github.com/splitproxy/splitproxy/proxy/internal/poll"
)

// Proxy is one reverse proxy in front of one server.
type Proxy struct {
	config   Config
	limits   defaults.Limits
	observer *observe.Observer
	budget   *budget.Budget
	tickets  tls.Config // its keys, which crypto/tls rotates, serve every handshake
	front    *front.Front
	paths    paths
	pools    *backend.Pools
	backends []*endpoint // the web backend, and then gRPC's if that is another

	// accepting ends when Shutdown begins, and running when it is done.
	accepting, running      context.Context
	stopAccepting, stopRest context.CancelFunc
	logStacks               sync.Once
	ownLog                  *logqueue.Queue // nil if the queue, and so its flush, is the command's
}

// New returns a proxy, which holds resources until Shutdown.
func New(config Config) (*Proxy, error) {
	p := &Proxy{config: config.withDefaults()}
	c := &p.config
	if err := errors.Join(c.check(), c.ensureCertificate()); err != nil {
		return nil, err
	}
	log, logQueue := logqueue.Wrap(c.Logger)
	if log != c.Logger {
		p.ownLog = logQueue
	}
	c.Logger, p.observer, p.limits = log, observe.New(log, c.AccessLog, c.MethodMetrics), c.limits()
	p.budget = budget.New(p.limits.BufferBudget)
	p.budget.Sockets.Report = c.OnSocketMemory
	p.warnOfLimits()
	p.accepting, p.stopAccepting = context.WithCancel(context.Background())
	p.running, p.stopRest = context.WithCancel(context.Background())
	if err := p.configureBackends(); err != nil {
		return nil, err
	}
	p.openPaths()
	p.front = front.New(front.Config{
		Budget: p.budget, Observer: p.observer, Route: p.route, Identify: p.identify, MakeRoom: p.makeRoom,
		TLS: p.offerTLS, HTTP2Ciphers: aeadCiphers, WantsCertificates: c.GetClientCAs != nil, TLSToBackend: p.backends[0].address.TLS,
		MaxConnections: p.limits.MaxConnections, SpareConnections: p.limits.SpareConnections, HeaderTimeout: c.HeaderTimeout,
		TrustedProxies: c.TrustedProxies, AcceptProxyHeader: c.AcceptProxyHeader, RequireProxyHeader: c.RequireProxyHeader,
		RequireTLS: c.RequireTLS, RefuseTLS: c.RefuseTLS, CloseAfterResponse: c.CloseAfterResponse,
	})
	p.lendSpareMemory()
	p.observer.Watch(observe.Gauges{
		Connections: p.front.Len, Buffered: p.budget.Held, Sockets: p.budget.Sockets.Held, BackendUp: p.backendsUp, LinesDropped: logQueue.Dropped,
	})
	if err := p.observer.Register(c.Metrics); err != nil {
		return nil, fmt.Errorf("register metrics: %w", err)
	}
	if c.FollowBackend {
		p.watchBackends()
	}
	return p, nil
}

// Serve accepts connections on the main and the web listener, either of which
// may be nil, and closes both when it returns. It returns nil after Shutdown, or
// an error if a listener is closed by someone else. On Linux it accepts from a
// *net.TCPListener by itself, with package net's default keepalive. Connections
// that a listener wraps cost a goroutine and a buffer each. Turn Multipath TCP off in the
// net.ListenConfig, or each connection starts with the kernel's large receive buffer.
func (p *Proxy) Serve(main, web net.Listener) error {
	if main == nil && web == nil {
		return errors.New("no listener to serve")
	}
	ctx, cancel := context.WithCancel(p.accepting)
	defer cancel()
	var loops sync.WaitGroup
	var errs [2]error
	for port, listener := range [...]net.Listener{origin.Main: main, origin.Web: web} {
		if listener != nil {
			loops.Go(func() {
				defer cancel()
				errs[port] = p.front.Serve(ctx, listener, origin.Port(port))
			})
		}
	}
	loops.Wait()
	return errors.Join(errs[:]...)
}

// Ready reports whether the backend can be used as it is configured. If not, the
// error gives the cause and, for a mistake such as the wrong scheme, the cure.
//
// From the first call, or from New with FollowBackend, until Shutdown, the proxy
// also probes once a second by itself, on a connection that it keeps open, and logs
// what it finds. If ctx ends before a probe does, the last finding stands.
func (p *Proxy) Ready(ctx context.Context) error {
	if p.accepting.Err() != nil {
		return errors.New("the proxy is shutting down")
	}
	p.watchBackends()
	for _, b := range p.backends {
		if err := b.health.Check(ctx); err != nil && b.grpcOnly {
			return fmt.Errorf("gRPC backend: %w", err)
		} else if err != nil {
			return err
		}
	}
	return nil
}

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
