package web

import (
	"bufio"
	"io"
	"net/http"
	"net/http/httputil"
	"strconv"
	"strings"
	"time"
)

const (
	// continueTimeout is how long a body waits for a backend that ignores Expect.
	continueTimeout = time.Second
	// uploadGrace covers an upload that has read its last byte, but has yet to
	// report that it was written.
	uploadGrace = 50 * time.Millisecond
)

// We frame the body ourselves, whatever the client claimed.
var framingHeaders = map[string]bool{"Host": true, "Content-Length": true, "Trailer": true}

// upload is a body on its way to the backend, which may answer at any moment.
// A nil upload is that of a request with no body.
type upload struct {
	body    *requestBody
	verdict chan bool // whether to send a body that awaits 100 Continue
	result  chan error
}

// send writes the request. A failed write is left for the reading side to find,
// because the backend may have answered before it closed.
func (x *exchange) send(backend *Backend) *upload {
	x.writeHead(backend.writer)
	if x.body == nil {
		_ = backend.writer.Flush()
		return nil
	}
	u := &upload{body: x.body, result: make(chan error, 1)}
	if strings.EqualFold(x.request.Header.Get("Expect"), "100-continue") {
		u.verdict = make(chan bool, 1)
	}
	go func() {
		err := u.run(backend.writer, x.request)
		if u.body.broken.Load() {
			_ = backend.Close() // it must not take half a body for a whole one
		}
		u.result <- err
	}()
	return u
}

// writeHead keeps the request target byte for byte, which Request.Write cannot.
func (x *exchange) writeHead(w *bufio.Writer) {
	r := x.request
	write := func(parts ...string) {
		for _, part := range parts {
			_, _ = w.WriteString(part)
		}
	}
	method := r.Method
	if method == http.MethodConnect {
		method = http.MethodGet
		r.Header.Set("Sec-Websocket-Key", newWebSocketKey())
	}
	write(method, " ", r.RequestURI, " HTTP/1.1\r\nHost: ", r.Host, "\r\n")
	switch {
	case r.ContentLength < 0:
		write("Transfer-Encoding: chunked\r\n")
		for _, name := range x.trailerNames() {
			write("Trailer: ", name, "\r\n")
		}
	case r.ContentLength > 0 || r.Header["Content-Length"] != nil:
		write("Content-Length: ", strconv.FormatInt(r.ContentLength, 10), "\r\n")
	}
	if x.upgrade != "" {
		write("Connection: Upgrade\r\nUpgrade: ", x.upgrade, "\r\n")
	}
	_ = r.Header.WriteSubset(w, framingHeaders)
	write("\r\n")
}

// trailerNames returns the announced trailers, which net/http moves out of the header.
func (x *exchange) trailerNames() []string {
	names := x.request.Header["Trailer"]
	for name := range x.request.Trailer {
		names = append(names, name)
	}
	return names
}

func (u *upload) run(w *bufio.Writer, r *http.Request) error {
	if err := w.Flush(); err != nil {
		return err
	}
	if u.verdict != nil {
		select {
		case send := <-u.verdict:
			if !send {
				return http.ErrBodyReadAfterClose
			}
		case <-time.After(continueTimeout):
		}
	}
	var body io.Writer = w
	if r.ContentLength < 0 {
		body = httputil.NewChunkedWriter(w)
	}
	return copyBody(u.body, func(p []byte, last bool) error {
		_, _ = body.Write(p) // Flush reports it
		if last && r.ContentLength < 0 {
			_, _ = w.WriteString("0\r\n")
			_ = r.Trailer.WriteSubset(w, framingHeaders)
			_, _ = w.WriteString("\r\n")
		}
		return w.Flush()
	})
}

func (u *upload) proceed() { u.decide(true) }
func (u *upload) abandon() { u.decide(false) }

func (u *upload) decide(send bool) {
	if u != nil {
		select {
		case u.verdict <- send:
		default:
		}
	}
}

// succeeded reports whether the whole body was sent.
func (u *upload) succeeded() bool {
	if u == nil {
		return true
	}
	if !u.body.complete() {
		return false
	}
	select {
	case err := <-u.result:
		return err == nil
	default:
	}
	select {
	case err := <-u.result:
		return err == nil
	case <-time.After(uploadGrace):
		return false
	}
}
