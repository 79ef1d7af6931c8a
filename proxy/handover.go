package proxy

import (
	"errors"
	"time"

	"github.com/splitproxy/splitproxy/proxy/internal/h1"
	"github.com/splitproxy/splitproxy/proxy/internal/h2"
	"github.com/splitproxy/splitproxy/proxy/internal/observe"
	"github.com/splitproxy/splitproxy/proxy/internal/origin"
	"github.com/splitproxy/splitproxy/proxy/internal/socket"
	"github.com/splitproxy/splitproxy/proxy/internal/stream"
)

// bilingual is a connection that began as HTTP/2. nginx draws it from one pool
// for calls and for web requests, and keeps its HTTP/2 state meanwhile. So do we,
// and between requests the next byte chooses the codec (rule 2).
type bilingual struct {
	proxy  *Proxy
	client *client
	frames *h2.Conn
	text   *h1.Conn // nil until the first web request
	inText bool
}

func (b *bilingual) startFrames() {
	b.inText = false
	b.proxy.start(b.client, b.frames, b.handOver)
}

func (b *bilingual) startText() {
	if b.inText = true; b.text == nil {
		b.text = b.proxy.newHTTP1(b.client, true)
	}
	b.proxy.start(b.client, b.text, b.handOver)
}

// handOver follows the codec that has stopped.
func (b *bilingual) handOver(err error) {
	p, c := b.proxy, b.client
	defer socket.Catch(func(crash error) { p.part(c, crash) })
	if !errors.Is(err, stream.ErrHandover) {
		p.part(c, err)
		return
	}
	if !b.inText {
		p.observer.Crossings.Inc()
		if c.origin.Port == origin.Web {
			p.observer.Hint(observe.SharedPoolOnWebPort)
		}
	}
	switch {
	case beginsTLS(c): // from which there is no way back
		c.sock.BlockWrites(refusalTimeout)
		if _, err := p.sniff(c, p.http1TLS, time.Now().Add(p.config.HeaderTimeout)); err != nil {
			p.part(c, err)
		} else {
			p.serveHTTP1(c)
		}
	case b.inText:
		b.startFrames()
	default:
		b.startText()
	}
}

func beginsTLS(c *client) bool { return c.sock.Buffered()[0] == tlsHandshake && !c.sock.Secure() }
