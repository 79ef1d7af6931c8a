package load

import (
	"bytes"
	"errors"
	"strconv"
	"time"

	"github.com/splitproxy/splitproxy/bench/internal/service"
)

const version = "HTTP/1.1 "

var (
	pageRequest = []byte("GET " + service.PagePath + " HTTP/1.1\r\nHost: " + host + "\r\nUser-Agent: " + userAgent + "\r\nAccept: */*\r\n\r\n")

	errMalformed = errors.New("not an HTTP/1.1 reply with a length")
	errDone      = errors.New("closed after its reply")
)

// webClient is one HTTP/1.1 connection.
type webClient struct {
	generator *Generator
	socket    redialer
	started   time.Duration
	awaited   bool
}

func (w *webClient) start() {
	g := w.generator
	if w.started = g.now(); w.started >= g.deadline {
		return
	}
	if !w.socket.usable() {
		if !w.socket.dial(g, g.target.Web) {
			return
		}
		w.socket.Handler = w
	}
	w.socket.Send(pageRequest)
	w.awaited = true
	g.inFlight++
}

func (w *webClient) Received(data []byte) int {
	head, body, complete := bytes.Cut(data, []byte("\r\n\r\n"))
	// Bytes of another protocol may never end a head, so they fail at once.
	if !complete && bytes.HasPrefix([]byte(version), data[:min(len(data), len(version))]) {
		return 0
	}
	status, length, closing := parseHead(head)
	if length < 0 || !w.awaited {
		w.socket.Close(errMalformed)
		return len(data)
	}
	if len(body) < length {
		return 0
	}
	g := w.generator
	w.awaited = false
	g.inFlight--
	switch {
	case string(status) != "200":
		g.tally.failed("web: HTTP " + string(status))
	case !bytes.Equal(body, service.Page):
		g.tally.failed("web: " + wrongBody)
	default:
		g.tally.succeeded(g.now() - w.started)
	}
	if closing {
		w.socket.Close(errDone)
	} else {
		w.start()
	}
	return len(data)
}

// parseHead gives a length of -1 for a head that has none or is not HTTP/1.1.
func parseHead(head []byte) (status []byte, length int, closing bool) {
	length = -1
	head, ok := bytes.CutPrefix(head, []byte(version))
	if !ok || len(head) < len("200") {
		return nil, length, false
	}
	for line := range bytes.Lines(head) {
		name, value, _ := bytes.Cut(line, []byte(":"))
		value = bytes.TrimSpace(value)
		if bytes.EqualFold(name, []byte("content-length")) {
			length, _ = strconv.Atoi(string(value))
		} else if bytes.EqualFold(name, []byte("connection")) {
			closing = bytes.EqualFold(value, []byte("close"))
		}
	}
	return head[:len("200")], length, closing
}

func (w *webClient) Drained() {}

func (w *webClient) Closed(err error) {
	if w.awaited {
		w.awaited = false
		w.generator.inFlight--
		w.generator.tally.failed("web: " + err.Error())
	}
	w.start()
}
