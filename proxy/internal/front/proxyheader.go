package front

import (
	"errors"

	"go.uber.org/zap"

	"github.com/splitproxy/splitproxy/internal/proxyheader"
	"github.com/splitproxy/splitproxy/proxy/internal/origin"
	"github.com/splitproxy/splitproxy/proxy/internal/poll"
)

// readProxyHeader consumes what has come of a PROXY header, and makes its address
// the peer. Behind the header, the connection begins anew.
func (c *client) readProxyHeader() error {
	config, sock := &c.front.config, c.link.Sock
	if c.header == nil {
		header, err := proxyheader.Parse(sock.Buffered())
		switch absent := errors.Is(err, proxyheader.ErrAbsent); {
		case errors.Is(err, proxyheader.ErrShort):
			return nil
		case absent && !config.RequireProxyHeader:
		case absent:
			return c.turnAway("refused a connection without a PROXY header",
				zap.String("cure", "make the load balancer send one, and probe the admin port; or set SPLITPROXY_PROXY_PROTOCOL=optional"))
		case !c.origin.Trusted():
			return c.turnAway("refused a PROXY header from an untrusted peer",
				zap.String("cure", "if the peer is your load balancer, add it to SPLITPROXY_TRUSTED_PROXIES"))
		case err != nil:
			return c.turnAway("refused a malformed PROXY header", zap.Error(err))
		}
		if c.header = &header; header.Source.IsValid() {
			c.origin = origin.New(c.origin.Port, header.Source.Addr(), config.TrustedProxies)
		}
	}
	if sock.Discard(c.header.Consume(sock.Buffered())); c.header.Size == 0 {
		c.origin.TLSInFront, c.header = c.header.TLS, nil
		c.stage, c.deadline = opening, poll.Now()+config.HeaderTimeout
		c.link.ClearAlarm()
	}
	return nil
}

// noteStrayProxyHeader explains the 400 that a header is about to get.
func (c *client) noteStrayProxyHeader() {
	if !c.front.config.AcceptProxyHeader && c.origin.Trusted() && proxyheader.Begins(c.link.Sock.Buffered()) {
		_ = c.turnAway("a connection began with a PROXY header",
			zap.String("cure", "set SPLITPROXY_PROXY_PROTOCOL=true, or stop the load balancer from sending it"))
	}
}
