package load

import (
	"time"

	"github.com/splitproxy/splitproxy/bench/internal/loop"
	"github.com/splitproxy/splitproxy/bench/internal/service"
	"github.com/splitproxy/splitproxy/bench/internal/wire"
)

const (
	host      = "bench.example"
	userAgent = "splitproxy-bench/1"
)

var message = service.Message()

type h2Client struct {
	generator *Generator
	busy      bool // keeps the plan's calls in flight
	socket    *loop.Socket
	conn      *wire.Conn
}

func (h *h2Client) fill() {
	if g := h.generator; h.busy && g.running() {
		for range g.plan.InFlight {
			h.start(g.plan.Kind, g.now())
		}
	}
}

// start begins a call that was due at the given time. It reports false if it
// could not dial.
func (h *h2Client) start(kind Kind, due time.Duration) bool {
	g := h.generator
	if !h.socket.IsOpen() {
		if h.socket = g.dial(g.target.Main, http2TLS); h.socket == nil {
			return false
		}
		h.conn = wire.Client(h.socket, h.fill)
	}
	c := &call{client: h, kind: kind}
	c.stream = h.conn.Open(c)
	c.stream.Block(g.ingress.block(kind), kind == Page)
	if kind == watch {
		g.watches[c] = true
	}
	if kind == Page {
		c.expect(service.Page, due)
	} else {
		c.send(due)
	}
	return true
}
