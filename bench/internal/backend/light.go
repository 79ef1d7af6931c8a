// Package backend holds the two servers that stand behind the subjects. Both
// choose the protocol once for each connection, and speak TLS if given its settings.
package backend

import (
	"crypto/tls"
	"encoding/binary"
	"net/netip"
	"strconv"

	"github.com/splitproxy/splitproxy/bench/internal/loop"
	"github.com/splitproxy/splitproxy/bench/internal/service"
	"github.com/splitproxy/splitproxy/bench/internal/wire"
)

const pageType = "application/octet-stream"

var (
	grpcHeaders = wire.Fields{{Name: ":status", Value: "200"}, {Name: "content-type", Value: "application/grpc"}}
	grpcOK      = wire.Fields{{Name: "grpc-status", Value: "0"}, {Name: "grpc-message"}}
	pageHeaders = wire.Fields{
		{Name: ":status", Value: "200"},
		{Name: "content-type", Value: pageType},
		{Name: "content-length", Value: strconv.Itoa(len(service.Page))},
	}
)

// Light serves for ever, on one thread, at a small part of grpc-go's cost. It
// also serves the page over HTTP/2, so that the subjects that do not translate
// can take part in that shape.
func Light(address netip.AddrPort, secure *tls.Config) error {
	file, err := loop.NewPattern(service.File)
	if err != nil {
		return err
	}
	return loop.Serve(address, func(_ *loop.Loop, socket *loop.Socket) {
		socket.Handler = &http1{socket: socket, file: file}
		if secure != nil {
			socket.StartTLS(tls.Server, secure)
		}
	})
}

type call struct {
	stream   *wire.Stream
	path     string
	message  []byte
	answered bool
}

func newCall(stream *wire.Stream) wire.Handler { return &call{stream: stream} }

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
	c.stream.Send(c.message, false)
	c.message = c.message[:0]
}

func (c *call) Ended() {
	if c.path == service.PagePath {
		c.stream.Headers(pageHeaders, false)
		c.stream.Send(service.Page, true)
	} else {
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

func (c *call) Closed(error) {}
