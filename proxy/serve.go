package proxy

import (
	"errors"

	"golang.org/x/net/http2"

	"github.com/splitproxy/splitproxy/proxy/internal/h1"
	"github.com/splitproxy/splitproxy/proxy/internal/h2"
	"github.com/splitproxy/splitproxy/proxy/internal/observe"
	"github.com/splitproxy/splitproxy/proxy/internal/origin"
	"github.com/splitproxy/splitproxy/proxy/internal/socket"
	"github.com/splitproxy/splitproxy/proxy/internal/stream"
)

// maxStreams is for one connection, which may carry all of an ingress's users.
const maxStreams = 4096

// greet learns who a client is and what it speaks, and has it served.
func (p *Proxy) greet(c *client) {
	defer socket.Catch(func(crash error) { p.part(c, crash) })
	if !p.learnPeer(c) {
		p.part(c, nil)
		return
	}
	switch isHTTP2, err := p.sniff(c, p.tls); {
	case err != nil:
		p.part(c, err)
	case isHTTP2 || c.sock.Secure(): // a connection that lasts would keep the stack that greeting has grown
		go p.serve(c, isHTTP2)
	default:
		p.serve(c, isHTTP2)
	}
}

// serve runs a client's connection, in whichever protocols it speaks, to its end.
func (p *Proxy) serve(c *client, isHTTP2 bool) {
	defer socket.Catch(func(crash error) { p.part(c, crash) })
	c.web.Join(p.paths.http1)
	if isHTTP2 {
		p.part(c, p.serveBoth(c))
	} else {
		p.part(c, p.run(c, p.newHTTP1(c, false)))
	}
}

func (p *Proxy) part(c *client, err error) {
	if crash := c.sock.Crash(); crash != nil {
		err = crash
	}
	_ = c.sock.Close()
	c.web.Close()
	c.handshake.Set(0)
	if err != nil {
		p.noteEnd(c, err)
	}
	p.observer.Connections.Dec()
	p.clients.remove(c)
}

// serveBoth serves a connection that began as HTTP/2. nginx draws it from one
// pool for calls and for web requests, and keeps its HTTP/2 state meanwhile. So
// do we, and between requests the next byte chooses the codec (rule 2).
func (p *Proxy) serveBoth(c *client) error {
	frames := p.newHTTP2(c)
	var text *h1.Conn
	for {
		if err := p.run(c, frames); !errors.Is(err, stream.ErrHandover) {
			return err
		}
		p.observer.Crossings.Inc()
		if c.origin.Port == origin.Web {
			p.observer.Hint(observe.SharedPoolOnWebPort)
		}
		if !beginsTLS(c) {
			if text == nil {
				text = p.newHTTP1(c, true)
			}
			if err := p.run(c, text); !errors.Is(err, stream.ErrHandover) {
				return err
			}
		}
		if beginsTLS(c) { // from which there is no way back
			c.sock.BlockWrites(refusalTimeout)
			if _, err := p.sniff(c, p.http1TLS); err != nil {
				return err
			}
			return p.run(c, p.newHTTP1(c, false))
		}
	}
}

func beginsTLS(c *client) bool { return c.sock.Buffered()[0] == tlsHandshake && !c.sock.Secure() }

func (p *Proxy) run(c *client, s session) error {
	p.clients.begin(c, s)
	return s.Run()
}

func (p *Proxy) acceptFrom(c *client, from *origin.Client) stream.Accept {
	return func(b *stream.Batch, s stream.Accepted, r stream.Request) { p.route(b, s, r, from, &c.web) }
}

func (p *Proxy) newHTTP2(c *client) *h2.Conn {
	c.sock.Discard(len(http2.ClientPreface))
	return h2.NewServer(c.sock, p.budget, &h2.Server{
		Accept: p.acceptFrom(c, p.describe(c)), Refused: p.noteLimit,
		MaxStreams: maxStreams, HeaderTimeout: p.config.HeaderTimeout,
	})
}

// newHTTP1 keeps out of the ingress's pool any connection of the main port that
// would fail a call: one that did not begin as HTTP/2 (rule 1).
func (p *Proxy) newHTTP1(c *client, beganAsHTTP2 bool) *h1.Conn {
	from := p.describe(c)
	server := &h1.Server{Accept: p.acceptFrom(c, from), HeaderTimeout: p.config.HeaderTimeout}
	server.KeepAlive = from.Refusal == nil && (from.Port == origin.Web || beganAsHTTP2 && !p.config.CloseAfterResponse)
	if beganAsHTTP2 {
		server.Leaves = func(first byte) bool { return first == 0 || beginsTLS(c) }
	}
	return h1.NewServer(c.sock, p.budget, server)
}

func (p *Proxy) noteLimit(limit stream.Limit) {
	if limit == stream.LimitConnectionHeader {
		p.observer.Hint(observe.CallWithConnectionHeader)
	}
	p.observer.Refused(string(limit))
}

func (p *Proxy) noteEnd(c *client, err error) {
	if limit, ok := errors.AsType[stream.Limit](err); ok {
		p.noteLimit(limit)
	}
	p.observer.Ended(c.origin.IP, err)
}
