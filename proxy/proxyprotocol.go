package proxy

import (
	"errors"
	"net"
	"time"

	"go.uber.org/zap"

	"github.com/splitproxy/splitproxy/proxy/internal/origin"
	"github.com/splitproxy/splitproxy/proxy/internal/proxyheader"
	"github.com/splitproxy/splitproxy/proxy/internal/socket"
)

// learnPeer consumes a connection's PROXY header, and makes its address the peer.
// It reports whether to serve the connection.
func (p *Proxy) learnPeer(c *client, deadline time.Time) bool {
	_ = c.sock.SetReadDeadline(deadline)
	header, err := proxyheader.Parse(nil)
	for errors.Is(err, proxyheader.ErrShort) {
		if err := c.sock.Fill(); err != nil {
			p.noteEnd(c, asTimeout(err, len(c.sock.Buffered()) > 0))
			return false
		}
		header, err = proxyheader.Parse(c.sock.Buffered())
	}
	switch absent := errors.Is(err, proxyheader.ErrAbsent); {
	case absent && !p.config.RequireProxyHeader:
		return true
	case absent:
		p.warnOfPeer(c, "refused a connection without a PROXY header",
			zap.String("cure", "make the load balancer send one, and probe the admin port; or set SPLITPROXY_PROXY_PROTOCOL=optional"))
		return false
	case !c.origin.Trusted():
		p.warnOfPeer(c, "refused a PROXY header from an untrusted peer",
			zap.String("cure", "if the peer is your load balancer, add it to SPLITPROXY_TRUSTED_PROXIES"))
		return false
	case err != nil:
		p.warnOfPeer(c, "refused a malformed PROXY header", zap.Error(err))
		return false
	}
	if err := skip(c.sock, header.Size); err != nil {
		p.noteEnd(c, asTimeout(err, true))
		return false
	}
	if header.Source.IsValid() {
		refusal := c.origin.Refusal
		c.origin = origin.New(c.origin.Port, net.TCPAddrFromAddrPort(header.Source), p.config.TrustedProxies)
		c.origin.Refusal = refusal
	}
	return true
}

func skip(sock *socket.Conn, n int) error {
	for {
		step := min(n, len(sock.Buffered()))
		sock.Discard(step)
		if n -= step; n == 0 {
			return nil
		}
		if err := sock.Fill(); err != nil {
			return err
		}
	}
}

// noteStrayProxyHeader explains the 400 that a header is about to get.
func (p *Proxy) noteStrayProxyHeader(c *client) {
	if !p.config.AcceptProxyHeader && c.origin.Trusted() && proxyheader.Begins(c.sock.Buffered()) {
		p.warnOfPeer(c, "a connection began with a PROXY header",
			zap.String("cure", "set SPLITPROXY_PROXY_PROTOCOL=true, or stop the load balancer from sending it"))
	}
}
