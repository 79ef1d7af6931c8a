package proxy

import (
	"errors"
	"io"
	"strings"
	"time"

	"golang.org/x/net/http2"

	"github.com/splitproxy/splitproxy/proxy/internal/socket"
	"github.com/splitproxy/splitproxy/proxy/internal/stream"
)

// errMustWait ends a greeting that cannot go on without a goroutine.
var errMustWait = errors.New("the greeting must wait")

// greeting is a connection's first consumer. If the first bytes are plaintext and
// name their protocol, the codec takes over in the same turn. A handshake, a PROXY
// header or part of a preface is left to a goroutine, which can wait for the rest.
type greeting struct {
	proxy    *Proxy
	client   *client
	deadline time.Time
}

// greet learns who a client is and what it speaks, and has it served.
func (p *Proxy) greet(c *client) {
	g := &greeting{p, c, time.Now().Add(p.config.HeaderTimeout)}
	if p.config.AcceptProxyHeader {
		go g.complete(errMustWait)
	} else {
		c.sock.Pump(g, g.complete)
	}
}

func (g *greeting) Consume() error {
	p, sock := g.proxy, g.client.sock
	first := stream.Lend(sock.Buffered())
	if first == "" && !sock.Overdue() {
		sock.SetAlarm(time.Until(g.deadline))
		return nil
	}
	isHTTP2 := strings.HasPrefix(first, http2.ClientPreface)
	if !isHTTP2 && (strings.HasPrefix(http2.ClientPreface, first) || first[0] == tlsHandshake) {
		sock.SetAside() // a burst of hellos would hold a buffer each
		return errMustWait
	}
	sock.ClearAlarm()
	p.noteStrayProxyHeader(g.client)
	p.serve(g.client, isHTTP2)
	return nil
}

func (*greeting) Dispatch() (socket.Next, error) { return socket.More, nil }
func (*greeting) OnEOF() error                   { return io.EOF }
func (*greeting) Finish(err error) error         { return err }

func (g *greeting) complete(err error) {
	p, c := g.proxy, g.client
	defer socket.Catch(func(crash error) { p.part(c, crash) })
	if !errors.Is(err, errMustWait) {
		p.part(c, err)
		return
	}
	if p.config.AcceptProxyHeader {
		if !p.learnPeer(c, g.deadline) {
			p.part(c, nil)
			return
		}
		g.deadline = time.Now().Add(p.config.HeaderTimeout)
	}
	if isHTTP2, err := p.sniff(c, p.tls, g.deadline); err != nil {
		p.part(c, err)
	} else {
		p.serve(c, isHTTP2)
	}
}
