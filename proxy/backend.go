package proxy

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"runtime"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/splitproxy/splitproxy/internal/address"
	"github.com/splitproxy/splitproxy/pool"
	"github.com/splitproxy/splitproxy/proxy/internal/backend"
	"github.com/splitproxy/splitproxy/proxy/internal/h2"
	"github.com/splitproxy/splitproxy/proxy/internal/health"
	"github.com/splitproxy/splitproxy/proxy/internal/observe"
	"github.com/splitproxy/splitproxy/proxy/internal/poll"
	"github.com/splitproxy/splitproxy/proxy/internal/socket"
	"github.com/splitproxy/splitproxy/proxy/internal/stream"
)

// connectTimeout is for TCP alone. A server that has accepted is only slow, and gets longer.
const connectTimeout = 5 * time.Second

// errOutdated fails the requests of a connection that outlived the server that it was made for.
var errOutdated = errors.New("the backend no longer takes this client's TLS")

// endpoint dials one server, and tells the operator when that goes wrong.
type endpoint struct {
	proxy    *Proxy
	address  address.Backend
	tls      *backendTLS
	health   *health.Monitor
	grpcOnly bool
}

func (p *Proxy) configureBackends() error {
	web, err := p.config.parseBackend(p.config.Backend)
	if err != nil {
		return fmt.Errorf("backend: %w", err)
	}
	grpc, err := p.config.parseBackend(p.config.GRPCBackend)
	if err != nil {
		return fmt.Errorf("gRPC backend: %w", err)
	}
	if p.addBackend(web, "http/1.1", grpc == web); grpc != web {
		p.addBackend(grpc, "h2", false)
	}
	return nil
}

func (p *Proxy) watchBackends() {
	for _, b := range p.backends {
		b.health.Watch()
	}
}

func (p *Proxy) backendsUp() bool {
	return !slices.ContainsFunc(p.backends, func(b *endpoint) bool { return !b.health.Up() })
}

// parseBackend leaves the scheme open only if clients may come in both.
func (c *Config) parseBackend(text string) (address.Backend, error) {
	at, err := address.ParseBackend(text)
	at.AnyScheme = at.AnyScheme && c.FollowBackend && !c.RefuseTLS
	return at, err
}

// addBackend takes the protocol that the server is sure to be sent. The traffic
// ports follow the listener of a sole one: with two, half of the pod may still serve.
func (p *Proxy) addBackend(at address.Backend, protocol string, sole bool) {
	b := &endpoint{proxy: p, address: at, tls: newBackendTLS(p.config, at), grpcOnly: protocol == "h2"}
	probing := health.Config{
		Backend: at, OnlyGRPC: b.grpcOnly, Log: p.config.Logger, Observer: p.observer,
		TLS: func() *tls.Config { return b.tls.offering(protocol) },
	}
	if p.config.FollowBackend {
		probing.Ciphers = slices.Concat(aeadCiphers, p.config.TLSCiphers)
	}
	if sole {
		probing.Knocks = health.Knocks{
			Knock:   func(ctx context.Context) error { return backend.Knock(ctx, at.Network, at.Address) },
			Answers: func() bool { return socket.Answers(at.Address) },
			Period:  time.Second, Seen: at.Network == "unix" || runtime.GOOS != "linux", Refusing: p.followListener,
		}
	}
	if at.InPod() && !probing.Knocks.Seen {
		probing.Knocks.Period /= 10
	}
	b.health = health.NewMonitor(p.running, probing)
	p.backends = append(p.backends, b)
}

// followListener has the traffic ports refuse while the backend does. An ingress
// tries another pod after a refused connection, but not after a 503.
func (p *Proxy) followListener(refusing bool) {
	if refusing {
		p.front.Refuse(func() bool { h2c, _ := p.pools.Len(); return h2c > 0 })
		p.pools.Shed() // a stopping server waits for one that has carried nothing
	} else {
		p.front.Resume()
	}
}

// isGone reports whether err shows that the backend has left a request with no
// word, and the client should meet just that.
func (b *endpoint) isGone(err error) bool {
	hangUps := [...]error{io.EOF, io.ErrUnexpectedEOF, syscall.ECONNRESET, syscall.EPIPE, stream.ErrStale, stream.ErrUnanswered, pool.ErrHungUp, errOutdated}
	return b.health.Mirrored() && (health.IsRefusal(err) || slices.ContainsFunc(hangUps[:], func(e error) bool { return errors.Is(err, e) }))
}

func (b *endpoint) pool(route backend.Route, protocol string, counters observe.Pool) backend.Config {
	return backend.Config{Budget: b.proxy.budget, Ended: b.noteEnd, Leaving: b.health.Suspect, Dial: func(ctx context.Context) (*socket.Conn, error) {
		sock, err := b.open(ctx, route, protocol)
		if b.proxy.makeRoom(err) {
			sock, err = b.open(ctx, route, protocol)
		}
		switch {
		case err == nil:
			counters.Dials.Inc()
		case errors.Is(ctx.Err(), context.Canceled), errors.Is(err, errOutdated):
			return nil, err
		default:
			counters.FailedDials.Inc()
		}
		b.health.Dialed(err)
		return sock, err
	}}
}

// connectPool draws no conclusion from a failure, as a server is free to decline
// HTTP/2. If it is down, the HTTP/1.1 pool finds that out next.
func (b *endpoint) connectPool(route backend.Route) backend.Config {
	return backend.Config{
		Budget: b.proxy.budget, Leaving: b.health.Suspect,
		Dial:  func(ctx context.Context) (*socket.Conn, error) { return b.open(ctx, route, "h2") },
		Ended: func(err error, _ bool) { b.proxy.observer.Ended(b.address.Address, err) },
	}
}

// noteEnd looks for the mistake behind a connection that ended before the server
// had shown that it speaks its protocol.
func (b *endpoint) noteEnd(err error, unproven bool) {
	b.health.Suspect()
	b.proxy.observer.Ended(b.address.Address, err)
	if errors.Is(err, h2.ErrHTTP1) && b.health.Up() { // nginx says so too if it wants TLS
		b.proxy.observer.Hint(observe.BackendLacksHTTP2, b.address.Address)
	}
	if unproven {
		b.health.Doubt()
	}
}

func (b *endpoint) open(ctx context.Context, route backend.Route, protocol string) (opened *socket.Conn, err error) {
	secure, err := b.chooseScheme(ctx, route)
	if err != nil {
		return nil, err
	}
	connecting, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	route.LargeSegments = route.LargeSegments || protocol == "h2" // whose windows bound what the server queues
	conn, err := backend.Dial(connecting, b.address.Network, b.address.Address, route)
	if err != nil {
		return nil, err
	}
	sock := socket.New(poll.Adopt(conn, route.Worker))
	if !secure {
		return sock, nil
	}
	defer func() {
		if opened == nil { // after a panic in the user's callbacks too
			_ = sock.Close()
		}
	}()
	if err := sock.DialTLS(ctx, b.tls.offering(protocol)); err != nil {
		return nil, fmt.Errorf("TLS handshake: %w", err)
	}
	return sock, nil
}

// chooseScheme judges a client's TLS again, because a followed server may have
// restarted with other settings since that client's handshake.
func (b *endpoint) chooseScheme(ctx context.Context, route backend.Route) (secure bool, err error) {
	if route.Version == 0 {
		return b.address.TLS, nil
	}
	offer, err := b.health.Offer(ctx)
	switch {
	case err != nil:
		return false, err
	case route.Version == backend.SomeTLS:
	case !offer.TLS() && b.grpcOnly: // clients shake hands as the web backend would
	case !b.proxy.config.tlsPolicy(offer).admits(route.Version, route.Cipher):
		return false, errOutdated
	}
	return offer.TLS(), nil
}

// makeRoom has idle backend connections give way if err is a lack of
// descriptors, and reports whether it was.
func (p *Proxy) makeRoom(err error) bool {
	const closeDelay = 20 * time.Millisecond // each is closed by its own reader
	if !errors.Is(err, syscall.EMFILE) && !errors.Is(err, syscall.ENFILE) {
		return false
	}
	p.pools.Shed()
	time.Sleep(closeDelay)
	return true
}

// backendTLS makes the config for each connection to one backend.
type backendTLS struct {
	source func() *tls.Config
	host   string
	// A followed server in the pod is known by its address, as it is in plaintext.
	trusted bool

	mu       sync.Mutex
	last     *tls.Config
	sessions tls.ClientSessionCache // made under last, whose roots and certificate they embody
}

func newBackendTLS(config Config, at address.Backend) *backendTLS {
	b := &backendTLS{source: config.GetBackendTLS, trusted: config.FollowBackend && at.InPod()}
	if b.source == nil {
		fixed := config.BackendTLS.Clone()
		b.source = func() *tls.Config { return fixed }
	}
	b.host, _, _ = net.SplitHostPort(at.Address)
	return b
}

// offering returns a config with one protocol only: given the choice, Argo CD
// takes HTTP/1.1 for gRPC too.
func (b *backendTLS) offering(protocol string) *tls.Config {
	b.mu.Lock()
	defer b.mu.Unlock()
	if source := b.source(); source != b.last || b.sessions == nil {
		b.last, b.sessions = source, tls.NewLRUClientSessionCache(1) // it keeps one for each server name
	}
	config := cmp.Or(b.last.Clone(), &tls.Config{})
	config.DynamicRecordSizingDisabled = true
	config.ServerName = cmp.Or(config.ServerName, b.host)
	config.InsecureSkipVerify = config.InsecureSkipVerify || b.trusted && config.RootCAs == nil
	config.NextProtos = []string{protocol}
	config.ClientSessionCache = cmp.Or(config.ClientSessionCache, b.sessions)
	if protocol == "h2" {
		config.CipherSuites = fitForHTTP2(config.CipherSuites)
	}
	return config
}
