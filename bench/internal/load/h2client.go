package load

import (
	"strconv"
	"time"

	"github.com/splitproxy/splitproxy/bench/internal/service"
	"github.com/splitproxy/splitproxy/bench/internal/wire"
)

const (
	host      = "bench.example"
	userAgent = "splitproxy-bench/1"
	wrongBody = "wrong body"

	pathField, timeoutField = 2, 7 // in grpcHeaders
)

var (
	// grpcHeaders are those of grpc-go. Only a unary call has a timeout.
	grpcHeaders = [...]*wire.Field{
		wire.NewField(":method", "POST"),
		wire.NewField(":scheme", "http"),
		pathField: nil,
		wire.NewField(":authority", host),
		wire.NewField("content-type", "application/grpc"),
		wire.NewField("user-agent", userAgent),
		wire.NewField("te", "trailers"),
		timeoutField: nil,
	}
	paths = [...]*wire.Field{
		Unary: wire.NewField(":path", service.SayPath),
		Chat:  wire.NewField(":path", service.ChatPath),
		watch: wire.NewField(":path", service.ChatPath),
		bulk:  wire.NewField(":path", service.DownloadPath),
	}
	chunkMessage = service.Framed(service.Chunk)
	// A real client's timeout is the time that remains, so it differs from
	// call to call and churns the HPACK table. These are more than it holds.
	timeoutValues, timeouts = func() (values [1000]string, fields [1000]*wire.Field) {
		for i := range values {
			values[i] = strconv.Itoa(99_999_000+i) + "u"
			fields[i] = wire.NewField("grpc-timeout", values[i])
		}
		return values, fields
	}()
)

// h2Client is one HTTP/2 connection.
type h2Client struct {
	generator *Generator
	busy      bool // keeps the plan's calls in flight
	socket    redialer
	conn      *wire.Conn
	free      []*call
	chats     []*call // open, and waiting for the next run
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
	if !h.socket.usable() {
		if !h.socket.dial(g, g.target.Main, http2TLS) {
			return false
		}
		h.conn, h.chats = wire.Client(h.socket.Socket, h.fill), nil
		if g.plan.literal() {
			h.conn.RefuseTable()
		}
	}
	if kind == Chat && len(h.chats) > 0 {
		pop(&h.chats).send(due)
		return true
	}
	if len(h.free) == 0 {
		h.free = append(h.free, &call{client: h, request: service.Message(max(g.plan.Size, serialSize))})
	}
	c := pop(&h.free)
	*c = call{client: h, request: c.request, kind: kind}
	h.conn.Open(&c.stream, c)
	if timeout := g.serial % uint64(len(timeouts)); g.plan.literal() {
		c.stream.Block(g.ingress.block(kind, timeoutValues[timeout]), kind == Page)
	} else {
		c.sendBareHeaders(timeouts[timeout])
	}
	if kind == Page {
		c.expect(service.Page, due)
	} else {
		c.send(due)
	}
	return true
}

func (c *call) sendBareHeaders(timeout *wire.Field) {
	fields := grpcHeaders
	fields[pathField], fields[timeoutField] = paths[c.kind], timeout
	if c.kind == Unary {
		c.stream.Headers(fields[:], false)
	} else {
		c.stream.Headers(fields[:timeoutField], false)
	}
}

func pop(calls *[]*call) *call {
	last := len(*calls) - 1
	c := (*calls)[last]
	*calls = (*calls)[:last]
	return c
}
