// Package backend holds the two servers that stand behind the subjects. Both
// choose the protocol once for each connection.
package backend

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"net/netip"
	"strconv"

	"golang.org/x/net/http2"

	"github.com/splitproxy/splitproxy/bench/internal/loop"
	"github.com/splitproxy/splitproxy/bench/internal/service"
	"github.com/splitproxy/splitproxy/bench/internal/wire"
)

const pageType = "application/octet-stream"

var (
	grpcHeaders = wire.Fields{wire.NewField(":status", "200"), wire.NewField("content-type", "application/grpc")}
	grpcOK      = wire.Fields{wire.NewField("grpc-status", "0"), wire.NewField("grpc-message", "")}
	pageHeaders = wire.Fields{
		wire.NewField(":status", "200"),
		wire.NewField("content-type", pageType),
		wire.NewField("content-length", strconv.Itoa(len(service.Page))),
	}
	pageReply = fmt.Appendf(nil, "HTTP/1.1 200 OK\r\nContent-Type: %s\r\nContent-Length: %d\r\n\r\n%s",
		pageType, len(service.Page), service.Page)
	chunkMessage = service.Framed(service.Chunk)
)

// Light serves for ever, on one thread, at a small part of grpc-go's cost. It
// also serves the page over HTTP/2, so that the subjects that do not translate
// can take part in that shape.
func Light(address netip.AddrPort) error {
	calls := new(callPool)
	return loop.Serve(address, func(_ *loop.Loop, socket *loop.Socket) {
		socket.Handler = &http1{socket: socket, calls: calls}
	})
}

// http1 answers each request head with the page, unless the first is HTTP/2's
// preface.
type http1 struct {
	socket *loop.Socket
	calls  *callPool
}

func (h *http1) Received(data []byte) int {
	const preface = len(http2.ClientPreface)
	if bytes.HasPrefix(data, []byte("PRI ")) {
		if len(data) < preface {
			return 0
		}
		return preface + wire.Server(h.socket, h.calls.accept).Received(data[preface:])
	}
	head, _, complete := bytes.Cut(data, []byte("\r\n\r\n"))
	if !complete {
		return 0
	}
	h.socket.Send(pageReply)
	return len(head) + len("\r\n\r\n")
}

func (h *http1) Drained()     {}
func (h *http1) Closed(error) {}

type callPool struct{ free []*call }

func (p *callPool) accept() (*wire.Stream, wire.Handler) {
	if len(p.free) == 0 {
		p.free = append(p.free, new(call))
	}
	c := p.free[len(p.free)-1]
	p.free = p.free[:len(p.free)-1]
	c.pool, c.path, c.message, c.answered = p, "", c.message[:0], false
	return &c.stream, c
}

type call struct {
	stream   wire.Stream
	pool     *callPool
	path     string
	message  []byte
	answered bool
}

func (c *call) Field(name, value string) {
	if name == ":path" {
		c.path = value
	}
}

// Data answers only a whole message, as a real server does. The generator
// sends no more until it has the echo, so one buffer is enough.
func (c *call) Data(data []byte) {
	c.message = append(c.message, data...)
	if len(c.message) < service.PrefixSize || len(c.message) < service.PrefixSize+int(binary.BigEndian.Uint32(c.message[1:])) {
		return
	}
	c.answer()
	if c.path == service.DownloadPath {
		c.stream.Repeat(chunkMessage)
	} else {
		c.stream.Send(c.message, false)
	}
	c.message = c.message[:0]
}

func (c *call) Ended() {
	if c.path == service.PagePath {
		c.stream.Headers(pageHeaders, false)
		c.stream.Send(service.Page, true)
	} else if c.path != service.DownloadPath {
		c.answer()
		c.stream.Trailers(grpcOK)
	}
}

func (c *call) answer() {
	if !c.answered {
		c.answered = true
		c.stream.Headers(grpcHeaders, false)
	}
}

func (c *call) Closed(error) { c.pool.free = append(c.pool.free, c) }
