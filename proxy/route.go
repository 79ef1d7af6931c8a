package proxy

import (
	"errors"

	"go.uber.org/zap"
	"golang.org/x/net/http2"

	"github.com/splitproxy/splitproxy/proxy/internal/grpcwire"
	"github.com/splitproxy/splitproxy/proxy/internal/h2"
	"github.com/splitproxy/splitproxy/proxy/internal/observe"
	"github.com/splitproxy/splitproxy/proxy/internal/origin"
)

// maxStreams is for one connection, which may carry all of an ingress's users.
const maxStreams = 4096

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
