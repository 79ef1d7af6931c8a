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

	"go.uber.org/zap"

	"github.com/splitproxy/splitproxy/internal/address"
	"github.com/splitproxy/splitproxy/proxy/internal/observe"
	"github.com/splitproxy/splitproxy/proxy/internal/socket"
)

const (
	// A suspicion of TLS is checked with a handshake, at most this often.
	tlsCheckPeriod  = time.Minute
	tlsCheckTimeout = 2 * time.Second
)

// backend dials one server, and tells the operator when that goes wrong.
type backend struct {
	address  address.Backend
	tls      *backendTLS
	observer *observe.Observer
	running  context.Context

	down         atomic.Bool
	nextTLSCheck atomic.Int64 // Unix seconds
}

func (p *Proxy) configureBackends() (err error) {
	if p.webBackend, err = p.newBackend(p.config.Backend); err != nil {
		return fmt.Errorf("backend: %w", err)
	}
	if p.grpcBackend, err = p.newBackend(p.config.GRPCBackend); err != nil {
		return fmt.Errorf("gRPC backend: %w", err)
	}
	if p.grpcBackend.address == p.webBackend.address {
		p.grpcBackend = p.webBackend
	}
	return nil
}

func (p *Proxy) newBackend(text string) (*backend, error) {
	parsed, err := address.ParseBackend(text)
	if err != nil {
		return nil, err
	}
	return &backend{address: parsed, observer: p.observer, running: p.running, tls: newBackendTLS(p.config, parsed.Address)}, nil
}

func (b *backend) connect(ctx context.Context) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, b.address.Network, b.address.Address)
}

// probe connects and hangs up. It sends nothing, so the server logs no request.
func (b *backend) probe(ctx context.Context) error {
	conn, err := b.connect(ctx)
	if err != nil {
		return fmt.Errorf("the backend does not accept connections: %w", err)
	}
	return conn.Close()
}

// dial connects for one pool. It logs a change of state, not each failure.
func (b *backend) dial(ctx context.Context, protocol string, counters observe.Pool) (*socket.Conn, error) {
	sock, err := b.open(ctx, protocol)
	switch {
	case err == nil:
		counters.Dials.Inc()
		if b.down.Swap(false) {
			b.observer.Log.Info("the backend is reachable again", zap.String("backend", b.address.Address))
		}
	case !errors.Is(ctx.Err(), context.Canceled):
		counters.FailedDials.Inc()
		if !b.down.Swap(true) {
			b.observer.Log.Warn("the backend is unreachable", zap.String("backend", b.address.Address), zap.Error(err))
		}
	}
	return sock, err
}

func (b *backend) open(ctx context.Context, protocol string) (*socket.Conn, error) {
	conn, err := b.connect(ctx)
	if err != nil {
		return nil, err
	}
	sock := socket.New(conn)
	if !b.address.TLS {
		return sock, nil
	}
	if err := sock.StartTLS(ctx, tls.Client, b.tls.offering(protocol)); err != nil {
		_ = sock.Close()
		b.explainHandshake(err)
		return nil, fmt.Errorf("TLS handshake: %w", err)
	}
	return sock, nil
}

func (b *backend) explainHandshake(err error) {
	_, notTLS := errors.AsType[tls.RecordHeaderError](err)
	_, unverified := errors.AsType[*tls.CertificateVerificationError](err)
	switch {
	case unverified:
		b.observer.Hint(observe.BackendUnverified)
	case notTLS, errors.Is(err, io.EOF), errors.Is(err, syscall.ECONNRESET): // cmux just hangs up
		b.observer.Hint(observe.BackendLacksTLS)
	}
}

// suspectTLS is called when a plaintext backend hangs up on us or redirects us
// to https. A handshake, which carries no request, settles whether TLS is why.
func (b *backend) suspectTLS() {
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
