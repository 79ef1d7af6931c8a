package proxy

import (
	"context"
	"crypto/tls"
	"errors"
	"slices"
	"syscall"
	"time"

	"github.com/splitproxy/splitproxy/proxy/internal/backend"
	"github.com/splitproxy/splitproxy/proxy/internal/budget"
	"github.com/splitproxy/splitproxy/proxy/internal/fault"
	"github.com/splitproxy/splitproxy/proxy/internal/grpcweb"
	"github.com/splitproxy/splitproxy/proxy/internal/message"
	"github.com/splitproxy/splitproxy/proxy/internal/observe"
	"github.com/splitproxy/splitproxy/proxy/internal/origin"
	"github.com/splitproxy/splitproxy/proxy/internal/relay"
	"github.com/splitproxy/splitproxy/proxy/internal/socket"
)

// paths are the pools, and the ways that lead to them.
type paths struct {
	pools *backend.Pools

	grpc, web, translated, connect relay.Lane

	messages   *message.Path       // nil in frame mode
	translator *grpcweb.Translator // nil unless gRPC-Web is translated
}

func (p *Proxy) openPaths() {
	paths := new(paths)
	p.paths = paths
	p.relay = &relay.Relay{
		Budget: p.budget, Observer: p.observer,
		SuspectTLS: p.webBackend.health.Doubt, IsGone: p.webBackend.isGone, Refusing: p.webBackend.health.Refusing,
	}

	h2c := p.observer.WatchPool("h2c", func() int { n, _ := paths.pools.Len(); return n })
	http1 := p.observer.WatchPool("http1", func() int { _, n := paths.pools.Len(); return n })
	paths.pools = backend.NewPools(func(route backend.Route) (grpc, web backend.Config, connect []backend.Config) {
		for _, to := range slices.Compact([]*endpoint{p.webBackend, p.grpcBackend}) {
			connect = append(connect, p.connectPoolFor(to, route))
		}
		return p.poolFor(p.grpcBackend, route, "h2", h2c), p.poolFor(p.webBackend, route, "http/1.1", http1), connect
	})

	paths.grpc = relay.Lane{Policy: relay.GRPC, Retries: h2c.Retries, Slots: relay.NewSlots(p.limits.MaxCalls), Full: fault.Calls}
	paths.web = relay.Lane{Policy: relay.Web, Retries: http1.Retries, Slots: relay.NewSlots(p.limits.MaxWebRequests), Full: fault.WebRequests}
	paths.translated = relay.Lane{Policy: relay.GRPC, Retries: h2c.Retries, Slots: paths.web.Slots, Full: paths.web.Full}
	paths.connect = relay.Lane{Policy: relay.Connect, Retries: h2c.Retries, Slots: paths.web.Slots, Full: paths.web.Full}
	if p.config.GRPCWeb {
		paths.translator = &grpcweb.Translator{
			Origins: p.config.GRPCWebOrigins, MaxMessageSize: p.limits.MaxMessageSize,
			Requests: p.observer.RequestMessages, Responses: p.observer.ResponseMessages,
		}
	}
	if p.config.MessageMode {
		paths.messages = &message.Path{
			MaxSize: p.limits.MaxMessageSize, Messages: budget.NewReserve(p.limits.MessageBudget), Buffers: p.budget, Observer: p.observer,
		}
	}
}

// identify gives a client, once for its connection, what selects its pools.
func (p *Proxy) identify(client *origin.Client, sock *socket.Conn) *backend.Session {
	route := backend.Route{Source: backend.Source(client.Addr, sock.Conn)}
	route.Worker, _ = sock.Worker()
	if client.TLSInFront && p.config.FollowBackend { // or the server would redirect it for ever
		route.Version = backend.SomeTLS
	}
	if sock.Secure() {
		state := sock.TLS.ConnectionState()
		if len(state.VerifiedChains) > 0 {
			client.Identify(state.PeerCertificates[0].Raw)
		}
		if p.config.FollowBackend {
			route.Version = state.Version
		}
		if route.Version == tls.VersionTLS12 {
			route.Cipher = state.CipherSuite
		}
	}
	return p.paths.pools.NewSession(route)
}

func (p *Proxy) poolFor(to *endpoint, route backend.Route, protocol string, counters observe.Pool) backend.Config {
	return backend.Config{Budget: p.budget, Ended: to.noteEnd, Leaving: to.health.Suspect, Dial: func(ctx context.Context) (*socket.Conn, error) {
		sock, err := to.open(ctx, route, protocol)
		if p.makeRoom(err) {
			sock, err = to.open(ctx, route, protocol)
		}
		to.noteDial(ctx, err, counters)
		return sock, err
	}}
}

// connectPoolFor draws no conclusion from a failure, as a server is free to decline
// HTTP/2. If it is down, the HTTP/1.1 pool finds that out next.
func (p *Proxy) connectPoolFor(to *endpoint, route backend.Route) backend.Config {
	return backend.Config{
		Budget: p.budget,
		Dial:   func(ctx context.Context) (*socket.Conn, error) { return to.open(ctx, route, "h2") },
		Ended:  func(err error, _ bool) { p.observer.Ended(to.address.Address, err) },
	}
}

// makeRoom has idle backend connections give way if err is a lack of
// descriptors, and reports whether it was.
func (p *Proxy) makeRoom(err error) bool {
	const closeDelay = 20 * time.Millisecond // each is closed by its own reader
	if !errors.Is(err, syscall.EMFILE) && !errors.Is(err, syscall.ENFILE) {
		return false
	}
	p.paths.pools.Shed()
	time.Sleep(closeDelay)
	return true
}
