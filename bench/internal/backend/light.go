// Package backend holds the servers that stand behind the subjects.
package backend

import (
	"bytes"
	"crypto/tls"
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
	pageReply   = fmt.Appendf(nil, "HTTP/1.1 200 OK\r\nContent-Type: %s\r\nContent-Length: %d\r\n\r\n%s", pageType, len(service.Page), service.Page)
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
	return loop.Serve(address, func(_ *loop.Loop, socket *loop.Socket) {
		socket.Handler = http1{socket}
		if secure != nil {
			socket.StartTLS(tls.Server, secure)
		}
	})
}

// http1 answers every request with the page, unless it is sent HTTP/2's preface.
type http1 struct{ socket *loop.Socket }

func (h http1) Received(data []byte) int {
	switch preface := []byte(http2.ClientPreface); {
	case bytes.HasPrefix(data, preface):
		return len(preface) + wire.Server(h.socket, newCall).Received(data[len(preface):])
	case bytes.HasPrefix(preface, data) || !bytes.HasSuffix(data, []byte("\r\n\r\n")):
		return 0
	}
	h.socket.Send(pageReply)
	return len(data)
}

func (h http1) Closed(error) {}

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

// Data answers only a whole message, as a real server does.
func (c *call) Data(data []byte) {
	c.message = append(c.message, data...)
	if len(c.message) < service.PrefixSize || len(c.message) < service.PrefixSize+int(binary.BigEndian.Uint32(c.message[1:])) {
		return
	}
	c.answer()
	c.stream.Send(c.message, false)
	c.message = c.message[:0]
}

func (c *call) Closed(err error) {
	if err != nil {
		return
	}
	if c.path == service.PagePath {
		c.stream.Headers(pageHeaders, false)
		c.stream.Send(service.Page, true)
	} else {
		c.answer()
		c.stream.Headers(grpcOK, true)
	}
}

func (c *call) answer() {
	if !c.answered {
		c.answered = true
		c.stream.Headers(grpcHeaders, false)
	}
}
