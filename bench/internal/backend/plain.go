package backend

import (
	"io"
	"net/http"
	"net/netip"
	"strconv"

	"github.com/splitproxy/splitproxy/bench/internal/service"
)

// Plain serves transfers and what stays open, with net/http alone and in plaintext.
func Plain(address netip.AddrPort) error {
	web := http.NewServeMux()
	web.HandleFunc(service.PagePath, page)
	web.HandleFunc("GET "+service.FilePath, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Length", strconv.Itoa(service.FileSize))
		var sender service.FileSender
		for err := error(nil); err == nil; {
			_, err = sender.Send(w)
		}
	})
	web.HandleFunc("PUT "+service.FilePath, func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.CopyBuffer(new(service.FileChecker), r.Body, make([]byte, 256<<10))
		panic(http.ErrAbortHandler) // an upload has no end, so a byte was wrong or the client left
	})
	web.HandleFunc(service.EventsPath, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		_, _ = io.WriteString(w, service.Event)
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
	})
	web.HandleFunc(service.SocketPath, socket)
	return http.ListenAndServe(address.String(), web)
}

// socket answers each message of a WebSocket.
func socket(w http.ResponseWriter, _ *http.Request) {
	conn, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	defer func() { _ = conn.Close() }()
	reply := "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Accept: " + service.SocketAccept + "\r\n\r\n"
	for message := make([]byte, len(service.ClientFrame)); err == nil; reply = service.ServerFrame {
		_, _ = io.WriteString(conn, reply)
		_, err = io.ReadFull(conn, message)
	}
}
