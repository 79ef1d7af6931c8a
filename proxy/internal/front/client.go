package front

import (
	"container/list"
	"errors"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	"golang.org/x/net/http2"

	"github.com/splitproxy/splitproxy/internal/proxyheader"
	"github.com/splitproxy/splitproxy/proxy/internal/backend"
	"github.com/splitproxy/splitproxy/proxy/internal/fault"
	"github.com/splitproxy/splitproxy/proxy/internal/h1"
	"github.com/splitproxy/splitproxy/proxy/internal/h2"
	"github.com/splitproxy/splitproxy/proxy/internal/link"
	"github.com/splitproxy/splitproxy/proxy/internal/observe"
	"github.com/splitproxy/splitproxy/proxy/internal/origin"
	"github.com/splitproxy/splitproxy/proxy/internal/poll"
	"github.com/splitproxy/splitproxy/proxy/internal/socket"
	"github.com/splitproxy/splitproxy/proxy/internal/stream"
)

// maxStreams is for one connection, which may carry all of an ingress's users.
const maxStreams = 4096

// stage is what a connection may say next.
type stage uint8

const (
	beforeHeader stage = iota // a PROXY header
	opening                   // anything
	// nginx draws a connection that began as HTTP/2 from one pool for calls and for
	// web requests, and keeps its HTTP/2 state meanwhile. So do we (rule 2).
	bilingual
	onlyHTTP1 // it left HTTP/2 for TLS, from which there is no way back
)

// client is an accepted connection.
type client struct {
	front                *Front
	link                 link.Link
	requested, servedWeb atomic.Bool

	// These belong to the reader.
	origin   *origin.Client
	session  *backend.Session // nil until it has shown its protocol
	stage    stage
	deadline time.Duration       // by poll.Now, for showing its protocol
	header   *proxyheader.Header // one that has yet to come in full
	frames   *h2.Conn
	text     *h1.Conn

	// These are under clients.mu.
	place place
	line  *list.Element
}

func (f *Front) admit(conn poll.Conn, port origin.Port) {
	c := &client{front: f, origin: origin.New(port, conn.Remote().Addr(), f.config.TrustedProxies), stage: opening}
	if c.deadline = poll.Now() + f.config.HeaderTimeout; f.config.AcceptProxyHeader {
		c.stage = beforeHeader
	}
	c.link.Init(socket.New(conn), f.config.Budget, link.Client)
	f.place(c)
	c.link.Start(c.Advance)
}

// Advance is a connection's life, from accept to close. Its link calls it whenever
// no codec has the connection: for the first bytes, after a handshake, at each
// handover, and at the end.
func (c *client) Advance(closed error) (link.Codec, error) {
	if closed != nil {
		c.part(closed)
		return nil, nil
	}
	if c.stage == beforeHeader {
		if err := c.readProxyHeader(); err != nil {
			return nil, err
		}
	}
	// The one sniffer. It goes by the bytes, whatever ALPN said.
	switch next := stream.Lend(c.link.Sock.Buffered()); {
	case next == "" || c.stage == beforeHeader:
	case c.beginsTLS(next[0]):
		return nil, c.startTLS()
	case c.stage == bilingual && next[0] == 0:
		return c.frames, nil
	case c.stage == opening && strings.HasPrefix(next, http2.ClientPreface):
		return c.startHTTP2()
	case c.stage != opening || !strings.HasPrefix(http2.ClientPreface, next):
		return c.speakHTTP1(), nil
	}
	return nil, c.awaitMore()
}

func (c *client) beginsTLS(first byte) bool {
	const handshakeRecord = 0x16
	return first == handshakeRecord && !c.link.Sock.Secure()
}

// awaitMore blames the limit for a deadline, unless the client never began.
func (c *client) awaitMore() error {
	switch sock := c.link.Sock; {
	case !c.link.Overdue():
		c.link.SetAlarm(c.deadline - poll.Now())
		return nil
	case sock.Secure() || len(sock.Buffered()) > 0 || c.header != nil:
		return stream.LimitHeaderTimeout
	}
	return os.ErrDeadlineExceeded
}

func (c *client) startHTTP2() (link.Codec, error) {
	config := &c.front.config
	if err := c.checkHTTP2Cipher(); err != nil {
		return nil, err
	}
	c.link.Sock.Discard(len(http2.ClientPreface))
	c.stage = bilingual
	c.identify()
	c.frames = h2.NewServer(&c.link, &h2.Server{
		Accept: c.accept, Refused: c.noteLimit,
		MaxStreams: maxStreams, HeaderTimeout: config.HeaderTimeout,
	})
	return c.frames, nil
}

// speakHTTP1 keeps out of the ingress's pool any connection of the main port that
// would fail a call: one that did not begin as HTTP/2 (rule 1).
func (c *client) speakHTTP1() link.Codec {
	config := &c.front.config
	if c.stage == bilingual {
		c.noteCrossing()
	} else {
		c.noteStrayProxyHeader()
	}
	if c.text != nil {
		return c.text
	}
	c.identify()
	server := &h1.Server{Accept: c.accept, HeaderTimeout: config.HeaderTimeout, Plain: !c.origin.UsedTLS() && !config.TLSToBackend}
	server.KeepAlive = c.origin.Refusal == nil && (c.origin.Port == origin.Web || c.stage == bilingual && !config.CloseAfterResponse)
	if c.stage == bilingual {
		server.Leaves = func(first byte) bool { return first == 0 || c.beginsTLS(first) }
	}
	c.text = h1.NewServer(&c.link, server)
	return c.text
}

func (c *client) noteCrossing() {
	observer := c.front.config.Observer
	if observer.Crossings.Inc(); c.origin.Port == origin.Web {
		observer.Hint(observe.SharedPoolOnWebPort, c.origin.IP)
	}
}

// identify settles, once the client has shown its protocol, who it is and where its requests go.
func (c *client) identify() {
	if c.session != nil {
		return
	}
	config, from := &c.front.config, c.origin
	from.TLS, from.Refusal = c.link.Sock.Secure(), nil
	c.session = config.Identify(from, c.link.Sock)
	if spare := c.front.clients.identify(c); spare {
		from.Refusal = fault.Connections
	}
	if config.RequireTLS && !from.TLS {
		from.Refusal = fault.NeedsTLS
	}
}

func (c *client) accept(b *stream.Batch, s stream.Accepted, r stream.Request) {
	if !c.requested.Load() {
		c.requested.Store(true)
		if c.origin.Refusal == fault.Connections && c.front.promote(c) {
			c.origin.Refusal = nil
		}
	}
	if web := c.front.config.Route(b, s, r, c.origin, c.session); web && !c.servedWeb.Load() {
		c.servedWeb.Store(true)
	}
}

func (c *client) part(cause error) {
	f := c.front
	c.session.Close()
	if limit, ok := errors.AsType[stream.Limit](cause); ok {
		c.noteLimit(limit)
	}
	f.config.Observer.Ended(c.origin.IP, cause)
	f.clients.remove(c)
}

func (c *client) noteLimit(limit stream.Limit) {
	if limit == stream.LimitConnectionHeader {
		c.front.config.Observer.Hint(observe.CallWithConnectionHeader, c.origin.IP)
	}
	c.front.config.Observer.Refused(string(limit))
}

// turnAway logs a problem, and returns it as the error that ends the connection.
func (c *client) turnAway(problem string, detail zap.Field) error {
	c.front.config.Observer.Log.Warn(problem, zap.String("peer", c.origin.IP), detail)
	return errors.New(problem)
}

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
		case !c.origin.Trusted:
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
	if !c.front.config.AcceptProxyHeader && c.origin.Trusted && proxyheader.Begins(c.link.Sock.Buffered()) {
		_ = c.turnAway("a connection began with a PROXY header",
			zap.String("cure", "set SPLITPROXY_PROXY_PROTOCOL=true, or stop the load balancer from sending it"))
	}
}
