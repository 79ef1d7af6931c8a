// Package backend makes a stream.Pool of each of the two pools. It knows what
// servers need of a connection, and nothing of clients.
package backend

import (
	"context"
	"maps"
	"net/netip"
	"runtime"
	"slices"
	"sync"

	"github.com/splitproxy/splitproxy/proxy/internal/budget"
	"github.com/splitproxy/splitproxy/proxy/internal/panics"
	"github.com/splitproxy/splitproxy/proxy/internal/poll"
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

// dial makes a panic the error of one request.
func (c *Config) dial(ctx context.Context) (_ *socket.Conn, err error) {
	defer panics.Catch(func(crash error) { c.Ended(crash, false); err = crash })
	return c.Dial(ctx)
}

// Route is what the server can tell of a client from the connection that we make
// for it. Clients share connections only if their routes are equal.
type Route struct {
	// Source is the address to come from, if any in particular.
	Source netip.Addr
	// Version is the client's TLS, and Cipher its suite under TLS 1.2. Both are zero
	// for plaintext, and if every client reaches the server in the same scheme.
	Version, Cipher uint16
	// Worker reads the client. It reads the backend too, so that no request changes threads.
	Worker poll.Worker
	// LargeSegments are for large uploads and for HTTP/2, which the small ones of other connections would slow.
	LargeSegments bool
}

// SomeTLS is the Version of a client whose TLS a load balancer judged and ended.
const SomeTLS = 1

// A pod has few addresses. Past this many routes for each worker, new ones give up their own.
const maxRoutes = 64

// Pools is a pair of pools for each route, made when it is first needed.
type Pools struct {
	configure func(Route) (grpc, web Config, connect []Config)

	mu     sync.Mutex
	pairs  map[Route]*pair
	closed bool
}

type pair struct {
	http1   *HTTP1
	grpc    *H2C
	connect []*connectPool // one for each backend, in the order to try them
}

func NewPools(configure func(Route) (grpc, web Config, connect []Config)) *Pools {
	return &Pools{configure: configure, pairs: make(map[Route]*pair)}
}

func (p *Pools) pair(route Route) *pair {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.pairs[route] == nil && len(p.pairs) >= maxRoutes*runtime.GOMAXPROCS(0) && route.Source.IsValid() {
		route.Source = Stranger
	}
	if found := p.pairs[route]; found != nil {
		return found
	}
	grpc, web, connect := p.configure(route)
	made := &pair{grpc: NewH2C(grpc), http1: NewHTTP1(web)}
	for _, config := range connect {
		made.connect = append(made.connect, newConnectPool(config))
	}
	if p.pairs[route] = made; p.closed {
		made.close()
	}
	return made
}

func (p *Pools) all() []*pair {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Collect(maps.Values(p.pairs))
}

func (p *Pools) Len() (h2c, http1 int) {
	for _, pair := range p.all() {
		http1 += pair.http1.conns.Len()
		h2c += pair.grpc.conns.Len()
		for _, pool := range pair.connect {
			h2c += pool.conns.Len()
		}
	}
	return h2c, http1
}

func (p *Pools) Shed() {
	for _, pair := range p.all() {
		idle := pair.http1.conns
		for conn, ok := idle.Idle(); ok; conn, ok = idle.Idle() {
			idle.Discard(conn)
		}
	}
}

func (p *Pools) Close() {
	p.mu.Lock()
	p.closed = true
	p.mu.Unlock()
	for _, pair := range p.all() {
		pair.close()
	}
}

func (p *pair) close() {
	p.http1.Close()
	p.grpc.conns.Close()
	for _, pool := range p.connect {
		pool.conns.Close()
	}
}

// Session is the pools as one client connection sees them.
type Session struct {
	pools *Pools
	route Route
	pair  *pair
	web   lease
}

func (p *Pools) NewSession(route Route) *Session {
	pair := p.pair(route)
	return &Session{pools: p, route: route, pair: pair, web: lease{pool: pair.http1}}
}

func (s *Session) GRPC() stream.Pool { return s.pair.grpc }

// Web keeps a large upload that depends on a sign-in with its connection.
func (s *Session) Web(head *stream.Head) stream.Pool {
	const largeUpload = 16 << 20
	if head.Length < largeUpload || signsIn(head) || s.web.own.Load() != nil {
		return &s.web
	}
	bulk := s.route
	bulk.LargeSegments = true
	return &lease{pool: s.pools.pair(bulk).http1}
}

// Connect returns the way for one of Connect's streams: HTTP/2 to the first
// backend that takes it there, and otherwise HTTP/1.1.
func (s *Session) Connect(head *stream.Head) stream.Pool {
	var pool stream.Pool = &s.web
	if !signsIn(head) {
		for _, first := range slices.Backward(s.pair.connect) {
			pool = preference{first, pool}
		}
	}
	return pool
}

// Close ends the connection that belongs to the session, now or when it is returned.
func (s *Session) Close() {
	if s != nil {
		s.web.closed.Store(true)
		s.web.keep(nil)
	}
}
