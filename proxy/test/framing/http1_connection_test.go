package framing_test

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/splitproxy/splitproxy/internal/testkit"
	"github.com/splitproxy/splitproxy/internal/testkit/rig"
)

// These tests follow RFC 9112, section 9.

func TestPipelinedRequestsAreAnsweredInOrder(t *testing.T) {
	rig.Over(t, rig.WebTopologies, func(t *testing.T, top rig.Topology) {
		r, backend := top.StartWire(t)
		begun := make(chan rig.Wire, 1)
		slow := backend.Script(func(w rig.Wire, _ testkit.HTTP1) { begun <- w.Send(rig.OKHead + rig.InChunks) })
		var requests []string
		for i := range 50 {
			requests = append(requests, rig.RawGet(fmt.Sprint("/", i)), fmt.Sprintf("%sContent-Length: %d\r\n\r\n%s", rig.PostHead, i*20, rig.Padding(i*20)))
		}
		w := r.Wire(r.Web).Send(rig.RawGet(slow) + strings.Join(requests, ""))
		first := w.Head(t)
		time.Sleep(rig.Moment)
		rig.WantList(t, "requests that overtook the first", backend.Answered())
		testkit.Receive(t, "the first request", begun).Send(rig.HelloChunks)
		testkit.Check(t, first.ReadBody(w.Reader))
		rig.WantEqual(t, "first body", first.Body, "hello")
		for _, request := range requests {
			rig.WantMessage(t, rig.Mirrored(t, w.Next(t)), request)
		}
	})
}

// Old clients end a POST with an empty line that its length does not count.
func TestEmptyLineAfterABodyIsIgnored(t *testing.T) {
	t.Parallel()
	r, _ := rig.FrameMode.StartWire(t)
	w := r.Wire(r.Web)
	for range 3 {
		rig.WantMessage(t, rig.Mirrored(t, w.Send(rig.PostHead+rig.HelloBody+"\r\n").Next(t)), rig.PostHead+rig.HelloBody)
	}
}

func TestRequestBeforeABadOneIsAnswered(t *testing.T) {
	t.Parallel()
	r, _ := rig.FrameMode.StartWire(t)
	w := r.Wire(r.Web).Send(rig.PostHead + rig.HelloBody + rig.GetHead + "X-A\r\n\r\n" + rig.Hidden)
	rig.WantMessage(t, rig.Mirrored(t, w.Next(t)), rig.PostHead+rig.HelloBody)
	got := w.Next(t)
	rig.WantEqual(t, "status", got.Status(), http.StatusBadRequest)
	w.WantEnd(t)
}

func TestNothingIsReadAfterALastRequest(t *testing.T) {
	rig.Over(t, rig.WebTopologies, func(t *testing.T, top rig.Topology) {
		r, _ := top.StartWire(t)
		wantLast := func(name, port, request string) {
			w := r.Wire(port).Send(request + rig.Hidden)
			got := w.Next(t)
			rig.WantEqual(t, name+": status", got.Status(), http.StatusOK)
			rig.WantEqual(t, name+": close announced", got.Closes(), true)
			w.WantEnd(t)
		}
		for name, request := range rig.LastRequests {
			wantLast(name, r.Web, request)
		}
		wantLast("the main port", r.Main, rig.RawGet("/"))
	})
}

func TestUnreadBodyIsNeverARequest(t *testing.T) {
	rig.Over(t, rig.WebTopologies, func(t *testing.T, top rig.Topology) {
		r, backend := top.StartWire(t)
		// This backend answers early and then reads the body, as nginx does.
		target := backend.Script(func(w rig.Wire, request testkit.HTTP1) {
			if request.ReadBody(w.Send(rig.OKHead+rig.HelloBody).Reader) == nil {
				rig.WantEqual(t, "body", request.Body, "."+rig.Hidden)
			}
		})
		w := r.Wire(r.Web).Send("POST " + target + " HTTP/1.1\r\nHost: app.test\r\nContent-Length: 41\r\n\r\n.")
		got := w.Next(t)
		rig.WantMessage(t, got, rig.OKHead+rig.HelloBody)
		rig.Mirrored(t, r.Wire(r.Web).Send(rig.RawGet("/another-client")).Next(t))
		if w.Send(rig.Hidden); got.Closes() {
			w.WantEnd(t)
		} else {
			rig.WantMessage(t, rig.Mirrored(t, w.Send(rig.RawGet("/next")).Next(t)), rig.RawGet("/next"))
		}
	})
}

func TestSpoiledBackendConnectionIsNotReused(t *testing.T) {
	const forged = rig.OKHead + "Content-Length: 6\r\n\r\nforged"
	rig.Over(t, []rig.Topology{rig.FrameMode, rig.BackendTLS}, func(t *testing.T, top rig.Topology) {
		for name, sent := range map[string]string{
			"close":                     rig.OKHead + "Connection: close\r\n" + rig.HelloBody,
			"close in a list":           rig.OKHead + "Connection: X-A, Close\r\n" + rig.HelloBody,
			"HTTP 1.0":                  "HTTP/1.0 200 OK\r\n" + rig.HelloBody,
			"a second response":         rig.OKHead + rig.HelloBody + forged,
			"a response after chunks":   rig.OKHead + rig.InChunks + rig.HelloChunks + forged,
			"a body after 204":          "HTTP/1.1 204 No Content\r\nContent-Length: 44\r\n\r\n" + forged,
			"a body beyond its length":  rig.OKHead + rig.HelloBody + "!",
			"a body after 304 in parts": "HTTP/1.1 304 Not Modified\r\n" + rig.InChunks + "0\r\n\r\n",
		} {
			t.Run(name, func(t *testing.T) {
				r, backend := top.StartWire(t)
				w := r.Wire(r.Web)
				target := backend.Script(func(w rig.Wire, _ testkit.HTTP1) {
					if line, err := w.Send(sent).Reader.ReadString('\n'); err == nil {
						t.Errorf("the connection went on with %q", line)
						_ = w.Close()
					}
				})
				rig.WantEqual(t, "body", w.Send(rig.RawGet(target)).Next(t).Body, rig.ParseWire(t, sent).Body)
				rig.WantMessage(t, rig.Mirrored(t, w.Send(rig.PostHead+rig.HelloBody).Next(t)), rig.PostHead+rig.HelloBody)
			})
		}
	})
}

// A POST is never sent twice, so it must not be sent on a connection that has
// already been given up.
func TestIdleBackendConnectionIsCheckedBeforeReuse(t *testing.T) {
	rig.Over(t, []rig.Topology{rig.FrameMode, rig.BackendTLS}, func(t *testing.T, top rig.Topology) {
		r, backend := top.StartWire(t)
		idle := make(chan rig.Wire, 1)
		target := backend.Script(func(w rig.Wire, _ testkit.HTTP1) { idle <- w.Send(rig.OKHead + rig.HelloBody) })
		w := r.Wire(r.Web)
		for i := range 20 {
			w.Send(rig.RawGet(target)).Next(t)
			conn := testkit.Receive(t, "the backend's connection", idle)
			if i%2 == 0 {
				conn.Send("HTTP/1.1 408 Request Timeout\r\nConnection: close\r\nContent-Length: 0\r\n\r\n")
			}
			_ = conn.Close()
			time.Sleep(time.Millisecond) // for the kernel to deliver it
			rig.WantMessage(t, rig.Mirrored(t, w.Send(rig.PostHead+rig.HelloBody).Next(t)), rig.PostHead+rig.HelloBody)
		}
	})
}

func TestBackendConnectionOutlivesItsClient(t *testing.T) {
	t.Parallel()
	r, _ := rig.FrameMode.StartWire(t)
	for range 10 {
		for _, request := range rig.LastRequests {
			w := r.Wire(r.Main)
			w.Send(request).Next(t)
			w.WantEnd(t)
		}
	}
	// A connection may return to the pool just after the next request has missed it.
	rig.WantAtMost(t, "backend connections", r.Metric("pool_dials_total", "pool=http1"), 9)
}

func TestDisconnectIsNoticedBehindAPipelinedRequest(t *testing.T) {
	t.Parallel()
	r := rig.FrameMode.Start(t)
	conn := rig.DialTCP(t, r.Web)
	w := rig.NewWire(conn).Send(rig.RawGet(testkit.WatchPath))
	w.Head(t)
	w.Send(rig.RawGet("/next"))
	time.Sleep(rig.Moment)
	// After a mere FIN, the client could still be waiting for both replies.
	testkit.Check(t, errors.Join(conn.SetLinger(0), conn.Close()))
	r.WaitOpen(0)
	r.WaitMetric(0, "open_streams")
}

func TestDisconnectIsNoticedAfterALastRequest(t *testing.T) {
	t.Parallel()
	r := rig.FrameMode.Start(t)
	conn := rig.DialTCP(t, r.Web)
	rig.NewWire(conn).Send(rig.RawGet(testkit.WatchPath, "Connection: close")).Head(t)
	testkit.Check(t, conn.Close())
	r.WaitOpen(0)
	r.WaitMetric(0, "open_connections")
}

func TestUploadAndReplyFlowAtOnce(t *testing.T) {
	rig.Over(t, rig.WebTopologies, func(t *testing.T, top rig.Topology) {
		r := top.Start(t)
		r.Backend.HandleWeb("/duplex", func(w http.ResponseWriter, r *http.Request) {
			_ = http.NewResponseController(w).EnableFullDuplex()
			rig.Flush(w, "")
			for word := make([]byte, 3); ; rig.Flush(w, string(word)) {
				if _, err := io.ReadFull(r.Body, word); err != nil {
					return
				}
			}
		})
		r.EachWebClient(func(t *testing.T, client rig.WebClient) {
			body, upload := io.Pipe()
			defer func() { _ = upload.Close() }()
			response := client.Open("POST", "/duplex", body)
			for _, word := range []string{"one", "two"} {
				_, err := io.WriteString(upload, word)
				testkit.Check(t, err)
				rig.WantNext(t, response.Body, word)
			}
			testkit.Check(t, upload.Close())
			rig.WantEOF(t, response.Body)
		})
	})
}

func TestDeclinedUpgradeOpensNoTunnel(t *testing.T) {
	rig.Over(t, rig.WebTopologies, func(t *testing.T, top rig.Topology) {
		r, _ := top.StartWire(t)
		w := r.Wire(r.Web)
		got := w.Send(rig.RawGet("/", "Connection: Upgrade", "Upgrade: websocket") + rig.RawGet("/next")).Next(t)
		rig.Mirrored(t, got)
		if got.Closes() {
			w.WantEnd(t)
		} else if next := rig.Mirrored(t, w.Next(t)); next.Values("X-Forwarded-For") == nil {
			t.Error("the next request reached the backend unread")
		}
	})
}

func TestCONNECTOpensNoTunnel(t *testing.T) {
	t.Parallel()
	r, backend := rig.FrameMode.StartWire(t)
	got := r.Wire(r.Web).Send("CONNECT app.test:443 HTTP/1.1\r\nHost: app.test:443\r\n\r\n").Next(t)
	rig.WantEqual(t, "status", got.Status(), http.StatusNotImplemented)
	rig.WantText(t, got.Body, "splitproxy: ", "CONNECT")
	rig.WantList(t, "requests at the backend", backend.Answered())
}
