package web

import (
	"crypto/rand"
	"encoding/base64"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/splitproxy/splitproxy/proxy/internal/fault"
)

// halfCloseTimeout is how long the backend may go on after the client has ended.
const halfCloseTimeout = 5 * time.Second

// newWebSocketKey makes the key that HTTP/1.1 requires and RFC 8441 leaves out.
func newWebSocketKey() string {
	var nonce [16]byte
	_, _ = rand.Read(nonce[:])
	return base64.StdEncoding.EncodeToString(nonce[:])
}

// tunnel follows a 101, and copies bytes both ways until the backend has ended.
func (x *exchange) tunnel(backend *Backend, response *http.Response) error {
	if x.upgrade == "" || !strings.EqualFold(response.Header.Get("Upgrade"), x.upgrade) {
		return fault.NotUpgraded
	}
	if x.conn == nil {
		// Over HTTP/2 the stream itself is the tunnel, and a 200 opens it.
		response.Header.Del("Sec-Websocket-Accept")
		x.copyHeader(response)
		x.WriteHeader(http.StatusOK)
		x.Flush()
		x.status = response.StatusCode
		return splice(backend, x.request.Body, x.ResponseWriter)
	}

	conn, buffered, err := http.NewResponseController(x.ResponseWriter).Hijack()
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	x.status = response.StatusCode
	_, _ = buffered.WriteString("HTTP/1.1 101 Switching Protocols\r\n")
	_ = response.Header.Write(buffered)
	_, _ = buffered.WriteString("\r\n")
	_ = buffered.Flush()
	// Either side's reader may hold bytes that came with its head.
	early, _ := buffered.Peek(buffered.Reader.Buffered())
	_ = splice(backend, io.MultiReader(strings.NewReader(string(early)), conn), conn)
	_ = conn.SetReadDeadline(time.Unix(1, 0))
	return nil // however it ended, closing is all that is left to do
}

func splice(backend *Backend, fromClient io.Reader, toClient io.Writer) error {
	go func() {
		_ = copyTo(backend.sock, fromClient)
		_ = backend.sock.CloseWrite()
		_ = backend.sock.SetReadDeadline(time.Now().Add(halfCloseTimeout))
	}()
	return copyTo(toClient, backend.reader)
}

func copyTo(dst io.Writer, src io.Reader) error {
	return copyBody(src, func(p []byte, _ bool) error {
		_, err := dst.Write(p)
		return err
	})
}
