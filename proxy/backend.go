package proxy

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/splitproxy/splitproxy/internal/address"
	"github.com/splitproxy/splitproxy/proxy/internal/h2"
	"github.com/splitproxy/splitproxy/proxy/internal/health"
	"github.com/splitproxy/splitproxy/proxy/internal/observe"
	"github.com/splitproxy/splitproxy/proxy/internal/socket"
)

const (
	// A suspicion of TLS is checked with a handshake, at most this often.
	tlsCheckPeriod  = time.Minute
	tlsCheckTimeout = 2 * time.Second
)

// endpoint dials one server, and tells the operator when that goes wrong.
type endpoint struct {
	address  address.Backend
	tls      *backendTLS
	health   *health.Monitor
	observer *observe.Observer
	running  context.Context

	nextTLSCheck atomic.Int64 // Unix seconds
}

func (p *Proxy) configureBackends() error {
	web, err := address.ParseBackend(p.config.Backend)
	if err != nil {
		return fmt.Errorf("backend: %w", err)
	}
	grpc, err := address.ParseBackend(p.config.GRPCBackend)
	if err != nil {
		return fmt.Errorf("gRPC backend: %w", err)
	}
	p.webBackend = p.newBackend(web, "http/1.1")
	p.grpcBackend = p.webBackend
	if grpc != web {
		p.grpcBackend = p.newBackend(grpc, "h2")
	}
	p.observer.WatchBackend(func() bool { return p.webBackend.health.Up() && p.grpcBackend.health.Up() })
	return nil
}

// newBackend takes the protocol that the server is sure to be sent.
func (p *Proxy) newBackend(at address.Backend, protocol string) *endpoint {
	b := &endpoint{address: at, observer: p.observer, running: p.running, tls: newBackendTLS(p.config, at.Address)}
	config := func() *tls.Config { return b.tls.offering(protocol) }
	b.health = health.NewMonitor(at, config, protocol == "h2", p.config.Logger, p.observer.Log)
	return b
}

func (b *endpoint) noteDial(ctx context.Context, err error, counters observe.Pool) {
	switch {
	case err == nil:
		counters.Dials.Inc()
	case errors.Is(ctx.Err(), context.Canceled):
		return
	default:
		counters.FailedDials.Inc()
	}
	b.health.Dialed(err)
}

// noteEnd looks for the mistake behind a connection that ended before the server
// had shown that it speaks its protocol.
func (b *endpoint) noteEnd(err error, unproven bool) {
	b.observer.Ended(b.address.Address, err)
	if errors.Is(err, h2.ErrHTTP1) && b.health.Up() { // nginx says so too if it wants TLS
		b.observer.Hint(observe.BackendLacksHTTP2)
	}
	if unproven {
		b.suspectTLS()
	}
}

func (b *endpoint) open(ctx context.Context, protocol string) (*socket.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, b.address.Network, b.address.Address)
	if err != nil {
		return nil, err
	}
	sock := socket.New(socket.Adopt(conn))
	if !b.address.TLS {
		return sock, nil
	}
	if err := sock.DialTLS(ctx, b.tls.offering(protocol)); err != nil {
		_ = sock.Close()
		b.explainHandshake(err)
		return nil, fmt.Errorf("TLS handshake: %w", err)
	}
	return sock, nil
}

func (b *endpoint) explainHandshake(err error) {
	_, notTLS := errors.AsType[tls.RecordHeaderError](err)
	_, unverified := errors.AsType[*tls.CertificateVerificationError](err)
	switch {
	case b.health.Watching(): // its probe names the cure
	case unverified:
		b.observer.Hint(observe.BackendUnverified)
	case notTLS, errors.Is(err, io.EOF), errors.Is(err, syscall.ECONNRESET): // cmux just hangs up
		b.observer.Hint(observe.BackendLacksTLS)
	}
}

// suspectTLS is called when a plaintext backend hangs up on us or redirects us
// to https. A handshake, which carries no request, settles whether TLS is why.
func (b *endpoint) suspectTLS() {
	if b.health.Watching() {
		b.health.Doubt()
		return
	}
	now, next := time.Now(), b.nextTLSCheck.Load()
	if b.address.TLS || b.running.Err() != nil || now.Unix() < next ||
		!b.nextTLSCheck.CompareAndSwap(next, now.Add(tlsCheckPeriod).Unix()) {
		return
	}
	go func() {
		ctx, cancel := context.WithTimeout(b.running, tlsCheckTimeout)
		defer cancel()
		dialer := tls.Dialer{Config: &tls.Config{InsecureSkipVerify: true}}
		if conn, err := dialer.DialContext(ctx, b.address.Network, b.address.Address); err == nil {
			_ = conn.Close()
			b.observer.Hint(observe.BackendWantsTLS)
		}
	}()
}
