package proxy_test

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/splitproxy/splitproxy/internal/testkit"
)

// These tests follow RFC 9112, section 9.

func TestPipelinedRequestsAreAnsweredInOrder(t *testing.T) {
	over(t, webTopologies, func(t *testing.T, top topology) {
		r, backend := top.startWire(t)
		begun := make(chan wire, 1)
		slow := backend.script(func(w wire, _ testkit.HTTP1) { begun <- w.send(okHead + inChunks) })
		var requests []string
		for i := range 50 {
			requests = append(requests, rawGet(fmt.Sprint("/", i)), fmt.Sprintf("%sContent-Length: %d\r\n\r\n%s", postHead, i*20, padding(i*20)))
		}
		w := r.wire(r.web).send(rawGet(slow) + strings.Join(requests, ""))
		first := w.head(t)
		time.Sleep(moment)
		wantList(t, "requests that overtook the first", backend.answered())
		testkit.Receive(t, "the first request", begun).send(helloChunks)
		testkit.Check(t, first.ReadBody(w.reader))
		wantEqual(t, "first body", first.Body, "hello")
		for _, request := range requests {
			wantMessage(t, mirrored(t, w.next(t)), request)
		}
	})
}

// Old clients end a POST with an empty line that its length does not count.
func TestEmptyLineAfterABodyIsIgnored(t *testing.T) {
	t.Parallel()
	r, _ := frameMode.startWire(t)
	w := r.wire(r.web)
	for range 3 {
		wantMessage(t, mirrored(t, w.send(postHead+helloBody+"\r\n").next(t)), postHead+helloBody)
	}
}

func TestRequestBeforeABadOneIsAnswered(t *testing.T) {
	t.Parallel()
	r, _ := frameMode.startWire(t)
	w := r.wire(r.web).send(postHead + helloBody + getHead + "X-A\r\n\r\n" + hidden)
	wantMessage(t, mirrored(t, w.next(t)), postHead+helloBody)
	got := w.next(t)
	wantEqual(t, "status", got.Status(), http.StatusBadRequest)
	w.wantEnd(t)
}

// lastRequests end their connection on either port.
var lastRequests = map[string]string{
	"close":                    rawGet("/", "Connection: close"),
	"close in a list":          rawGet("/", "Connection: keep-alive", "Connection: TE, Close"),
	"chunked":                  postHead + inChunks + helloChunks,
	"HTTP 1.0":                 "GET / HTTP/1.0\r\nHost: app.test\r\n\r\n",
	"HTTP 1.0 with keep-alive": "GET / HTTP/1.0\r\nHost: app.test\r\nConnection: keep-alive\r\n\r\n",
}

func TestNothingIsReadAfterALastRequest(t *testing.T) {
	over(t, webTopologies, func(t *testing.T, top topology) {
		r, _ := top.startWire(t)
		wantLast := func(name, port, request string) {
			w := r.wire(port).send(request + hidden)
			got := w.next(t)
			wantEqual(t, name+": status", got.Status(), http.StatusOK)
			wantEqual(t, name+": close announced", got.Closes(), true)
			w.wantEnd(t)
		}
		for name, request := range lastRequests {
			wantLast(name, r.web, request)
		}
		wantLast("the main port", r.main, rawGet("/"))
	})
}

func TestUnreadBodyIsNeverARequest(t *testing.T) {
	over(t, webTopologies, func(t *testing.T, top topology) {
		r, backend := top.startWire(t)
		// This backend answers early and then reads the body, as nginx does.
		target := backend.script(func(w wire, request testkit.HTTP1) {
			if request.ReadBody(w.send(okHead+helloBody).reader) == nil {
				wantEqual(t, "body", request.Body, "."+hidden)
			}
		})
		w := r.wire(r.web).send("POST " + target + " HTTP/1.1\r\nHost: app.test\r\nContent-Length: 41\r\n\r\n.")
		got := w.next(t)
		wantMessage(t, got, okHead+helloBody)
		mirrored(t, r.wire(r.web).send(rawGet("/another-client")).next(t))
		if w.send(hidden); got.Closes() {
			w.wantEnd(t)
		} else {
			wantMessage(t, mirrored(t, w.send(rawGet("/next")).next(t)), rawGet("/next"))
		}
	})
}

func TestSpoiledBackendConnectionIsNotReused(t *testing.T) {
	const forged = okHead + "Content-Length: 6\r\n\r\nforged"
	over(t, []topology{frameMode, backendTLS}, func(t *testing.T, top topology) {
		for name, sent := range map[string]string{
			"close":                     okHead + "Connection: close\r\n" + helloBody,
			"close in a list":           okHead + "Connection: X-A, Close\r\n" + helloBody,
			"HTTP 1.0":                  "HTTP/1.0 200 OK\r\n" + helloBody,
			"a second response":         okHead + helloBody + forged,
			"a response after chunks":   okHead + inChunks + helloChunks + forged,
			"a body after 204":          "HTTP/1.1 204 No Content\r\nContent-Length: 44\r\n\r\n" + forged,
			"a body beyond its length":  okHead + helloBody + "!",
			"a body after 304 in parts": "HTTP/1.1 304 Not Modified\r\n" + inChunks + "0\r\n\r\n",
		} {
			t.Run(name, func(t *testing.T) {
				r, backend := top.startWire(t)
				w := r.wire(r.web)
				target := backend.script(func(w wire, _ testkit.HTTP1) {
					if line, err := w.send(sent).reader.ReadString('\n'); err == nil {
						t.Errorf("the connection went on with %q", line)
						_ = w.Close()
					}
				})
				wantEqual(t, "body", w.send(rawGet(target)).next(t).Body, parseWire(t, sent).Body)
				wantMessage(t, mirrored(t, w.send(postHead+helloBody).next(t)), postHead+helloBody)
			})
		}
	})
}

// A POST is never sent twice, so it must not be sent on a connection that has
// already been given up.
func TestIdleBackendConnectionIsCheckedBeforeReuse(t *testing.T) {
	over(t, []topology{frameMode, backendTLS}, func(t *testing.T, top topology) {
		r, backend := top.startWire(t)
		idle := make(chan wire, 1)
		target := backend.script(func(w wire, _ testkit.HTTP1) { idle <- w.send(okHead + helloBody) })
		w := r.wire(r.web)
		for i := range 20 {
			w.send(rawGet(target)).next(t)
			conn := testkit.Receive(t, "the backend's connection", idle)
			if i%2 == 0 {
				conn.send("HTTP/1.1 408 Request Timeout\r\nConnection: close\r\nContent-Length: 0\r\n\r\n")
			}
			_ = conn.Close()
			time.Sleep(time.Millisecond) // for the kernel to deliver it
			wantMessage(t, mirrored(t, w.send(postHead+helloBody).next(t)), postHead+helloBody)
		}
	})
}

func TestBackendConnectionOutlivesItsClient(t *testing.T) {
	t.Parallel()
	r, _ := frameMode.startWire(t)
	for range 10 {
		for _, request := range lastRequests {
			w := r.wire(r.main)
			w.send(request).next(t)
			w.wantEnd(t)
		}
	}
	// A connection may return to the pool just after the next request has missed it.
	wantAtMost(t, "backend connections", r.metric("pool_dials_total", "pool=http1"), 9)
}

func TestDisconnectIsNoticedBehindAPipelinedRequest(t *testing.T) {
	t.Parallel()
	r := frameMode.start(t)
	conn := dialTCP(t, r.web)
	w := newWire(conn).send(rawGet(testkit.WatchPath))
	w.head(t)
	w.send(rawGet("/next"))
	time.Sleep(moment)
	// After a mere FIN, the client could still be waiting for both replies.
	testkit.Check(t, errors.Join(conn.SetLinger(0), conn.Close()))
	r.waitOpen(0)
	r.waitMetric(0, "open_streams")
}

func TestUploadAndReplyFlowAtOnce(t *testing.T) {
	over(t, webTopologies, func(t *testing.T, top topology) {
		r := top.start(t)
		r.backend.HandleWeb("/duplex", func(w http.ResponseWriter, r *http.Request) {
			_ = http.NewResponseController(w).EnableFullDuplex()
			flush(w, "")
			for word := make([]byte, 3); ; flush(w, string(word)) {
				if _, err := io.ReadFull(r.Body, word); err != nil {
					return
				}
			}
		})
		r.eachWebClient(func(t *testing.T, client webClient) {
			body, upload := io.Pipe()
			defer func() { _ = upload.Close() }()
			response := client.open("POST", "/duplex", body)
			for _, word := range []string{"one", "two"} {
				_, err := io.WriteString(upload, word)
				testkit.Check(t, err)
				wantNext(t, response.Body, word)
			}
			testkit.Check(t, upload.Close())
			wantEOF(t, response.Body)
		})
	})
}

func TestDeclinedUpgradeOpensNoTunnel(t *testing.T) {
	over(t, webTopologies, func(t *testing.T, top topology) {
		r, _ := top.startWire(t)
		w := r.wire(r.web)
		got := w.send(rawGet("/", "Connection: Upgrade", "Upgrade: websocket") + rawGet("/next")).next(t)
		mirrored(t, got)
		if got.Closes() {
			w.wantEnd(t)
		} else if next := mirrored(t, w.next(t)); next.Values("X-Forwarded-For") == nil {
			t.Error("the next request reached the backend unread")
		}
	})
}

func TestCONNECTOpensNoTunnel(t *testing.T) {
	t.Parallel()
	r, backend := frameMode.startWire(t)
	got := r.wire(r.web).send("CONNECT app.test:443 HTTP/1.1\r\nHost: app.test:443\r\n\r\n").next(t)
	wantEqual(t, "status", got.Status(), http.StatusNotImplemented)
	wantText(t, got.Body, "splitproxy: ", "CONNECT")
	wantList(t, "requests at the backend", backend.answered())
}
