package backend

import (
	"bytes"
	"fmt"

	"golang.org/x/net/http2"

	"github.com/splitproxy/splitproxy/bench/internal/loop"
	"github.com/splitproxy/splitproxy/bench/internal/service"
	"github.com/splitproxy/splitproxy/bench/internal/wire"
)

const (
	okFormat    = "HTTP/1.1 200 OK\r\nContent-Type: " + pageType + "\r\nContent-Length: %d\r\n\r\n"
	badRequest  = "HTTP/1.1 400 Bad Request\r\nContent-Length: 0\r\n\r\n"
	socketReply = "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Accept: " + service.SocketAccept + "\r\n\r\n"
	event       = "data: " + service.Greeting + "\n\n"
)

var (
	pageReply   = append(fmt.Appendf(nil, okFormat, len(service.Page)), service.Page...)
	eventsReply = fmt.Appendf(nil, "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n", len(event), event)
)

// http1 serves the service's web paths, unless it is sent HTTP/2's preface.
type http1 struct {
	socket *loop.Socket
	file   *loop.Pattern
	upload service.Body
}

func (h *http1) Received(data []byte) int {
	const preface = len(http2.ClientPreface)
	switch {
	case h.upload.Left > 0:
		h.receive(data)
		return len(data)
	case string(data) == service.ClientFrame:
		h.socket.Send([]byte(service.ServerFrame))
		return len(data)
	case bytes.HasPrefix(data, []byte("PRI ")):
		if len(data) < preface {
			return 0
		}
		return preface + wire.Server(h.socket, newCall).Received(data[preface:])
	}
	head, body, complete := bytes.Cut(data, []byte(wire.EndOfHead))
	if !complete {
		return 0
	}
	h.serve(head, body)
	return len(data)
}

func (h *http1) serve(head, body []byte) {
	method, path, _ := bytes.Cut(head, []byte(" "))
	path, _, _ = bytes.Cut(path, []byte(" "))
	switch string(path) {
	case service.PagePath:
		h.socket.Send(pageReply)
	case service.SocketPath:
		h.socket.Send([]byte(socketReply))
	case service.EventsPath:
		h.socket.Send(eventsReply)
	case service.FilePath:
		if string(method) == "PUT" {
			h.upload = service.Body{Pattern: service.File, Left: service.FileSize}
			h.receive(body)
			return
		}
		h.socket.Send(fmt.Appendf(nil, okFormat, service.FileSize))
		h.socket.SendRepeated(h.file, service.FileSize)
	default:
		h.socket.Send([]byte(badRequest))
	}
}

// receive drops an upload at its first wrong byte, since it has no end to wait for.
func (h *http1) receive(data []byte) {
	if h.upload.Read(data); h.upload.Wrong {
		h.socket.Close(nil)
	}
}

func (h *http1) Closed(error) {}
