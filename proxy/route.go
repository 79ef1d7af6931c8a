package proxy

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"os"
	"time"

	"go.uber.org/zap"
	"golang.org/x/net/http2"

	"github.com/splitproxy/splitproxy/proxy/internal/fault"
	"github.com/splitproxy/splitproxy/proxy/internal/grpcwire"
	"github.com/splitproxy/splitproxy/proxy/internal/h2"
	"github.com/splitproxy/splitproxy/proxy/internal/observe"
	"github.com/splitproxy/splitproxy/proxy/internal/origin"
)

const (
	// maxStreams is for one connection, which may carry all of an ingress's users.
	maxStreams   = 4096
	tlsHandshake = 0x16
)

// serve runs a client's connection, in whichever protocols it speaks, to its end.
func (p *Proxy) serve(c *client) {
	defer func() { _ = c.sock.Close() }()
	isHTTP2, err := p.sniff(c, p.tls)
	if err == nil && isHTTP2 {
		if !p.serveHTTP2(c) {
			return
		}
		// nginx has drawn this connection from its pool for a web request
		// (rule 2). There is no way back: what follows is read as HTTP/1.
		p.observer.Crossings.Inc()
		if c.origin.Port == origin.Web {
			p.observer.Hint(observe.SharedPoolOnWebPort)
		}
		_, err = p.sniff(c, p.http1TLS)
	}
	if err != nil {
		p.noteEnd(c, err)
		return
	}
	conn := p.web.NewConn(c.sock, p.describe(c))
	p.clients.begin(c, conn)
	conn.Run()
}

// sniff reads, and shakes hands if the client begins with TLS, until it knows the
// protocol. It goes by the bytes, whatever ALPN said, and consumes none.
func (p *Proxy) sniff(c *client, config *tls.Config) (isHTTP2 bool, err error) {
	sock := c.sock
	_ = sock.SetDeadline(time.Now().Add(p.config.HeaderTimeout))
	defer func() { _ = sock.SetDeadline(time.Time{}) }()
	preface := []byte(http2.ClientPreface)
	for err == nil {
		switch first := sock.Buffered(); {
		case len(first) > 0 && first[0] == tlsHandshake && !sock.Secure():
			err = sock.StartTLS(context.Background(), tls.Server, config)
		case bytes.HasPrefix(first, preface):
			return true, nil
		case !bytes.HasPrefix(preface, first):
			return false, nil
		default:
			err = sock.Fill()
		}
	}
	if errors.Is(err, os.ErrDeadlineExceeded) && (sock.Secure() || len(sock.Buffered()) > 0) {
		err = h2.LimitHeaderTimeout
	}
	return false, err
}

// describe returns a copy, because a handover may add TLS while handlers of
// earlier streams still look at theirs.
func (p *Proxy) describe(c *client) *origin.Client {
	client := c.origin
	client.TLS = c.sock.Secure()
	if p.config.RequireTLS && !client.TLS {
		client.Refusal = fault.NeedsTLS
	}
	return &client
}

// serveHTTP2 routes each stream, and reports whether the client went on in
// another protocol.
func (p *Proxy) serveHTTP2(c *client) (handedOver bool) {
	client := p.describe(c)
	c.sock.Discard(len(http2.ClientPreface))
	conn := h2.NewServer(c.sock, p.budget, &h2.Server{
		Accept: func(b *h2.Batch, s *h2.Stream, r h2.Request) {
			if grpcwire.Is(r.Fields.Get("content-type"), grpcwire.Native) {
				p.grpc.Start(b, s, r, client)
			} else {
				p.web.ServeStream(b, s, r, client)
			}
		},
		Refused:       func(limit h2.Limit) { p.observer.Refused(string(limit)) },
		MaxStreams:    maxStreams,
		HeaderTimeout: p.config.HeaderTimeout,
	})
	p.clients.begin(c, conn)
	err := conn.Run()
	if errors.Is(err, h2.ErrHandover) {
		return true
	}
	p.noteEnd(c, err)
	return false
}

// noteEnd says little: health checks and scanners end badly all day long.
func (p *Proxy) noteEnd(c *client, err error) {
	if limit, ok := errors.AsType[h2.Limit](err); ok {
		p.observer.Refused(string(limit))
	}
	p.observer.Log.Debug("a connection ended", zap.String("peer", c.origin.IP), zap.Error(err))
}
