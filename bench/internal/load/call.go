package load

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"github.com/splitproxy/splitproxy/bench/internal/service"
	"github.com/splitproxy/splitproxy/bench/internal/wire"
)

// markSize random bytes end each request, so that a reply to
// another call is a wrong body.
const markSize = 8

type call struct {
	stream  *wire.Stream
	client  *h2Client
	kind    Kind
	request []byte
	want    []byte // the rest of the reply
	due     time.Duration
	awaited bool // counted in the generator's inFlight
	wrong   bool

	status, grpcStatus string
}

func (c *call) send(due time.Duration) {
	c.request = slices.Clone(message)
	binary.BigEndian.PutUint64(c.request[len(c.request)-markSize:], rand.Uint64())
	c.stream.Send(c.request, c.kind != watch)
	c.expect(c.request, due)
}

func (c *call) expect(reply []byte, due time.Duration) {
	c.want, c.due, c.awaited = reply, due, true
	c.client.generator.inFlight++
}

func (c *call) Field(name, value string) {
	switch name {
	case ":status":
		c.status = value
	case "grpc-status":
		c.grpcStatus = value
	}
}

func (c *call) Data(data []byte) {
	var matches bool
	c.want, matches = bytes.CutPrefix(c.want, data)
	c.wrong = c.wrong || !matches
	if c.kind == watch && c.awaited && (c.wrong || len(c.want) == 0) {
		c.settle(c.replyFault())
	}
}

func (c *call) Closed(err error) {
	h, g := c.client, c.client.generator
	fault := c.replyFault()
	switch {
	case err != nil:
		fault = err.Error()
	case c.status == "200" && c.kind != Page && c.grpcStatus != "0":
		fault = "status " + strconv.Quote(c.grpcStatus)
	case fault == "" && c.kind == watch:
		fault = "stream ended early"
	}
	awaited := c.awaited
	now := c.settle(fault)
	delete(g.watches, c)
	// When the whole connection fails, fill replaces its calls.
	if awaited && g.plan.InFlight > 0 && now < g.deadline && h.socket.IsOpen() {
		h.start(g.plan.Kind, now)
	}
}

func (c *call) replyFault() string {
	switch {
	case c.status != "200":
		return "HTTP " + c.status
	case c.wrong || len(c.want) > 0:
		return service.ErrWrongBody.Error()
	}
	return ""
}

// settle records the outcome, and returns the time.
func (c *call) settle(fault string) time.Duration {
	g := c.client.generator
	now := g.now()
	if c.awaited {
		c.awaited = false
		g.inFlight--
	}
	switch {
	case fault == "":
		g.tally.succeeded(now - c.due)
	case c.kind == Page:
		g.tally.failed("web: " + fault)
	default:
		g.tally.failed("gRPC: " + fault)
	}
	return now
}
