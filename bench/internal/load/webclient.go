package load

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/splitproxy/splitproxy/bench/internal/service"
	"github.com/splitproxy/splitproxy/bench/internal/wire"
)

const version = "HTTP/1.1 "

var errMalformed = errors.New("not an HTTP/1.1 reply with a length")

// Exchange is what one HTTP/1.1 request is.
type Exchange int

// The kinds of exchange.
const (
	KeepAlive   Exchange = iota // the page
	OneShot                     // the page, on a connection of its own
	Download                    // a file that outlasts the round
	Upload                      // the same
	Stalled                     // a download that is not read
	WebSocket                   // one message each way, and then silence
	EventStream                 // one event, and then silence
)

// requestStart returns the request line and the headers that never vary.
func (p Plan) requestStart() string {
	target, extra := "GET "+service.PagePath, ""
	switch p.Exchange {
	case OneShot:
		extra = "Connection: close\r\n"
	case Download, Stalled:
		target = "GET " + service.FilePath
	case Upload:
		target, extra = "PUT "+service.FilePath, fmt.Sprintf("Content-Length: %d\r\n", service.FileSize)
	case WebSocket:
		target = "GET " + service.SocketPath
		extra = "Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\nSec-WebSocket-Key: " + service.SocketKey + "\r\n"
	case EventStream:
		target = "GET " + service.EventsPath
	}
	return target + " HTTP/1.1\r\nHost: " + host + "\r\n" + extra
}

// webClient keeps one HTTP/1.1 request going.
type webClient struct {
	generator *Generator
	socket    redialer
	started   time.Duration
	awaited   bool
	unsent    int // of an upload, when it was last counted

	inBody  bool
	body    service.Body
	status  string // if it is not 200
	closing bool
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
	if !w.socket.usable() {
		if !w.socket.dial(g, g.target.Web, http1TLS) {
			return
		}
		w.socket.Handler = w
	}
	w.socket.Send(g.ingress.head(g.requestStart))
	if g.plan.Exchange == Upload {
		w.socket.SendRepeated(g.file, service.FileSize)
		w.unsent = w.socket.Queued()
	}
	w.awaited, w.inBody = true, false
	g.inFlight++
}

func (w *webClient) Received(data []byte) int {
	body := data
	if !w.inBody {
		head, rest, complete := bytes.Cut(data, []byte(wire.EndOfHead))
		// Bytes of another protocol may never end a head, so they fail at once.
		if !complete && bytes.HasPrefix([]byte(version), data[:min(len(data), len(version))]) {
			return 0
		}
		if body = rest; !complete || !w.awaited || !w.readHead(head) {
			w.socket.Close(errMalformed)
			return len(data)
		}
	}
	w.body.Read(body)
	switch g := w.generator; {
	case w.body.Left <= 0:
		w.finish()
	case g.plan.Exchange != Download:
	case w.body.Wrong:
		w.socket.Close(errors.New(wrongBody))
	default:
		g.tally.BulkBytes += len(body)
	}
	return len(data)
}

func (w *webClient) readHead(head []byte) bool {
	plan, status := &w.generator.plan, statusOf(head)
	length, closing := wire.Framing(head)
	w.inBody, w.closing, w.status = true, closing || plan.Exchange == OneShot, ""
	if string(status) != "200" {
		w.status = string(status)
	}
	w.body = service.Body{Pattern: service.Page, Left: length, Wrong: length != len(service.Page)}
	if plan.Exchange == Download {
		w.body = service.Body{Pattern: service.File, Left: length, Wrong: length != service.FileSize}
	}
	return status != nil && length >= 0
}

// statusOf returns nil if the head is not an HTTP/1.1 reply's.
func statusOf(head []byte) []byte {
	if rest, ok := bytes.CutPrefix(head, []byte(version)); ok && len(rest) >= len("200") {
		return rest[:len("200")]
	}
	return nil
}

func (w *webClient) finish() {
	g := w.generator
	w.awaited, w.inBody = false, false
	g.inFlight--
	switch {
	case w.status != "":
		g.tally.failed("web: HTTP " + w.status)
	case w.body.Wrong:
		g.tally.failed("web: " + wrongBody)
	default:
		g.tally.succeeded(g.now() - w.started)
	}
	if w.closing {
		// Whoever closes first keeps the port in TIME_WAIT, and ours would run out.
		w.socket.Handler, w.socket.Socket = awaitClose{}, nil
	}
	w.start()
}

// countUpload adds what has left since it was last called.
func (w *webClient) countUpload() {
	if w.generator.plan.Exchange == Upload && w.socket.usable() {
		w.generator.tally.BulkBytes += w.unsent - w.socket.Queued()
		w.unsent = w.socket.Queued()
	}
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
