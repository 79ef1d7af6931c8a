package load

import (
	"crypto/tls"
	"net"
)

// shakeHands makes the plan's full handshakes at once, and closes each when it is done.
func (g *Generator) shakeHands() {
	outcomes := make(chan error)
	for range g.plan.Handshakes {
		go func() {
			conn, err := tls.DialWithDialer(&net.Dialer{Timeout: patience}, "tcp", g.target.Web.String(), http1TLS)
			if err == nil {
				err = conn.NetConn().Close()
			}
			outcomes <- err
		}()
	}
	for range g.plan.Handshakes {
		if err := <-outcomes; err != nil {
			g.tally.failed("handshake: " + err.Error())
		}
	}
}

// publish sends the plan's event, which every watch must then echo.
func (g *Generator) publish() {
	if g.plan.Publish {
		for c := range g.watches {
			c.expect(c.request, g.now())
		}
		g.clients[0].start(publish, g.now())
	}
}
