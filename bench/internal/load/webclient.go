package load

import (
	"bytes"
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/splitproxy/splitproxy/bench/internal/loop"
	"github.com/splitproxy/splitproxy/bench/internal/service"
)

const version = "HTTP/1.1 "

var errMalformed = errors.New("not an HTTP/1.1 reply with a length")

type webClient struct {
	generator *Generator
	socket    *loop.Socket
	started   time.Duration
	awaited   bool
}

func (w *webClient) start() {
	switch g := w.generator; {
	case w.awaited:
	case g.plan.Rate > 0:
		if !slices.Contains(g.idleWeb, w) {
			g.idleWeb = append(g.idleWeb, w)
		}
	case g.running():
		w.send(g.now())
	}
}

func (w *webClient) send(due time.Duration) {
	g := w.generator
	w.started = due
	if !w.socket.IsOpen() {
		if w.socket = g.dial(g.target.Web, http1TLS); w.socket == nil {
			return
		}
		w.socket.Handler = w
	}
	w.socket.Send(g.ingress.head(g.requestStart))
	w.awaited = true
	g.inFlight++
}

// Received waits for the whole reply.
func (w *webClient) Received(data []byte) int {
	g := w.generator
	head, body, complete := bytes.Cut(data, []byte("\r\n\r\n"))
	length, closing := framing(head)
	// Bytes of another protocol may never end a head, so they fail at once.
	if !w.awaited || !bytes.HasPrefix([]byte(version), data[:min(len(data), len(version))]) || complete && length < 0 {
		w.socket.Close(errMalformed)
		return len(data)
	}
	if !complete || len(body) < length {
		return 0
	}
	w.awaited = false
	g.inFlight--
	switch status := head[len(version):][:len("200")]; {
	case string(status) != "200":
		g.tally.failed("web: HTTP " + string(status))
	case !bytes.Equal(body, service.Page):
		g.tally.failed("web: " + service.ErrWrongBody.Error())
	default:
		g.tally.succeeded(g.now() - w.started)
	}
	if closing || g.plan.Exchange == OneShot {
		// Whoever closes first keeps the port in TIME_WAIT, and ours would run out.
		w.socket.Handler, w.socket = awaitClose{}, nil
	}
	w.start()
	return len(data)
}

// framing gives a length of -1 for a head that states none.
func framing(head []byte) (length int, closing bool) {
	length = -1
	for line := range bytes.Lines(head) {
		name, value, _ := bytes.Cut(line, []byte(":"))
		value = bytes.TrimSpace(value)
		if bytes.EqualFold(name, []byte("content-length")) {
			length, _ = strconv.Atoi(string(value))
		} else if bytes.EqualFold(name, []byte("connection")) {
			closing = bytes.EqualFold(value, []byte("close"))
		}
	}
	return length, closing
}

func (w *webClient) Closed(err error) {
	if w.awaited {
		w.awaited = false
		w.generator.inFlight--
		w.generator.tally.failed("web: " + err.Error())
	}
	w.start()
}

type awaitClose struct{}

func (awaitClose) Received(data []byte) int { return len(data) }
func (awaitClose) Closed(error)             {}
