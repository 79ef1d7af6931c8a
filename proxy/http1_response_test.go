package proxy_test

import (
	"cmp"
	"errors"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/splitproxy/splitproxy/internal/testkit"
)

// The backend keeps its connection open after these, so a proxy that waits for
// more of one hangs.
var goodResponses = []passage{
	{"2.2 bare LF", "HTTP/1.1 200 OK\nX-A: 1\nContent-Length: 5\n\nhello", okHead + "X-A: 1\r\n" + helloBody},
	{"2.3 HTTP 1.0 with a length", "HTTP/1.0 200 OK\r\n" + helloBody, ""},
	{"2.3 a higher minor version", "HTTP/1.2 200 OK\r\n" + helloBody, ""},
	{"4 an empty reason", "HTTP/1.1 200 \r\n" + helloBody, ""},
	{"4 no reason and no space", "HTTP/1.1 200\r\n" + helloBody, okHead + helloBody},
	{"4 obs-text in the reason", "HTTP/1.1 404 Non trouv\xe9\t!\r\n" + helloBody, ""},
	{"4 two spaces before the status", "HTTP/1.1  200 OK\r\n" + helloBody, okHead + helloBody},
	{"9110 15 an unknown status", "HTTP/1.1 299 Odd\r\n" + helloBody, ""},
	{"9110 15 a status above 599", "HTTP/1.1 999 Denied\r\n" + helloBody, ""},
	{"9110 15.4 a redirect", "HTTP/1.1 302 Found\r\nLocation: http://127.0.0.1:1/a%2f|b\r\nContent-Length: 0\r\n\r\n", ""},
	{"9110 15.6.4 the backend's own 503", "HTTP/1.1 503 Busy\r\nRetry-After: 1\r\n" + helloBody, ""},

	{"5.1 optional whitespace", okHead + "X-A:1\r\nX-B: \t 2 \t\r\nX-C:\r\n" + helloBody, ""},
	{"9110 5.1 every character of a name", okHead + "X_a.b!#$%&'*+^`|~9: 1\r\n" + helloBody, ""},
	{"9110 5.3 repeated fields", okHead + "Set-Cookie: b=2\r\nVary: A\r\nSet-Cookie: a=1\r\nVary: B\r\n" + helloBody, ""},
	{"9110 5.4 many fields", okHead + strings.Repeat("X-A: 1\r\n", 1000) + helloBody, ""},
	{"9110 5.5 obs-text", okHead + "Content-Disposition: attachment; filename=\"Z\xfcrich é\"\r\n" + helloBody, ""},
	{"9110 6.6.1 the backend's own date and name", okHead + "Date: yesterday\r\nServer: app\r\n" + helloBody, ""},
	{"9110 7.6.1 fields of one hop", okHead + "X-A: 1\r\nConnection: keep-alive, x-a\r\nKeep-Alive: timeout=5\r\nProxy-Connection: close\r\n" + helloBody, okHead + helloBody},
	{"9110 7.6.1 a field named beside close", okHead + "X-A: 1\r\nConnection: close, X-A\r\n" + helloBody, okHead + helloBody},
	{"9110 7.8 an offer to upgrade", okHead + "Upgrade: h2,h2c\r\nConnection: Upgrade\r\n" + helloBody, okHead + helloBody},
	{"9110 8.4 a content coding", okHead + "Content-Encoding: gzip\r\n" + helloBody, ""},

	{"6.1 chunked in any case", okHead + "transfer-encoding: Chunked\r\n\r\n" + helloChunks, ""},
	{"6.2 a length with leading zeros", okHead + "Content-Length: 005\r\n\r\nhello", ""},
	{"6.3 the same length twice", okHead + "Content-Length: 5\r\n" + helloBody, okHead + helloBody},
	{"6.3 an empty body", okHead + "Content-Length: 0\r\n\r\n", ""},
	{"6.3 a response as the body", okHead + "Content-Length: 19\r\n\r\n" + okHead + "\r\n", ""},
	{"6.3 204", "HTTP/1.1 204 No Content\r\nX-A: 1\r\n\r\n", ""},
	{"6.3 204 with a length", "HTTP/1.1 204 No Content\r\nContent-Length: 5\r\n\r\n", ""},
	{"6.3 204 with chunked", "HTTP/1.1 204 No Content\r\n" + inChunks, ""},
	{"6.3 304 with a length", "HTTP/1.1 304 Not Modified\r\nETag: \"a\"\r\nContent-Length: 5\r\n\r\n", ""},
	{"6.3 304 with chunked", "HTTP/1.1 304 Not Modified\r\n" + inChunks, ""},
	{"9110 15.4.5 304 with a type", "HTTP/1.1 304 Not Modified\r\nContent-Type: text/html\r\n\r\n", ""},
	{"7.1 no chunks", okHead + inChunks + "0\r\n\r\n", ""},
	{"7.1 sizes in either case and with zeros", okHead + inChunks + "A\r\n0123456789\r\n00b\r\n0\r\n\r\n0\r\n\r\n.\r\n000\r\n\r\n", ""},
	{"7.1 whitespace after a size", okHead + inChunks + "5  \r\nhello\r\n0\r\n\r\n", okHead + helloBody},
	{"7.1.1 extensions", okHead + inChunks + "2;a\r\nhe\r\n3;a=b;c=\"d;\\\" e\"\r\nllo\r\n0;f\r\n\r\n", okHead + helloBody},
	{"7.1.1 an extension on each of many chunks", okHead + inChunks + strings.Repeat("1;signature="+padding(64)+"\r\n.\r\n", 5000) + "0\r\n\r\n", okHead + "\r\n" + strings.Repeat(".", 5000)},
	{"7.1.2 trailers", okHead + "Trailer: X-Sum\r\n" + inChunks + "5\r\nhello\r\n0\r\nX-Sum: 2\r\nX-Sum: 1\r\n\r\n", ""},
	{"7.1.2 unannounced trailers", okHead + inChunks + "5\r\nhello\r\n0\r\nX-Sum: 1\r\n\r\n", ""},
	{"7.1.2 trailers and no chunks", okHead + inChunks + "0\r\nX-Sum: 1\r\n\r\n", ""},
	{"7.1.2 a name in both headers and trailers", okHead + "X-Sum: 1\r\n" + inChunks + "5\r\nhello\r\n0\r\nX-Sum: 2\r\n\r\n", ""},
	{"9110 6.5.1 framing in trailers", okHead + inChunks + "5\r\nhello\r\n0\r\nTransfer-Encoding: chunked\r\nConnection: close\r\n\r\n", okHead + helloBody},
}

// These end when the backend closes.
var closingResponses = []passage{
	{"6.3 no length", okHead + "\r\nhello", ""},
	{"6.3 no length and no body", okHead + "\r\n", ""},
	{"6.3 no length in HTTP 1.0", "HTTP/1.0 200 OK\r\n\r\n" + padding(200*kib), ""},
	{"6.3 no length but keep-alive", okHead + "Connection: keep-alive\r\n\r\n0\r\n\r\n", ""},
	{"9.6 close after chunks", okHead + "Connection: close\r\n" + inChunks + helloChunks, ""},
}

func TestHTTP1ResponsesPass(t *testing.T) {
	over(t, webTopologies, func(t *testing.T, top topology) {
		r, backend := top.startWire(t)
		run := func(row passage, after func(wire)) {
			t.Run(row.name, func(t *testing.T) {
				want := cmp.Or(row.want, row.sent)
				top.eachDelivery(func(send func(wire, string) wire) {
					target := backend.script(func(w wire, _ testkit.HTTP1) { after(send(w, row.sent)) })
					w := r.wire(r.web)
					wantMessage(t, w.send(rawGet(target)).next(t), want)
					// Whatever the backend's framing, the client's connection goes on.
					wantMessage(t, mirrored(t, w.send(rawGet("/next")).next(t)), rawGet("/next"))
					wantMessage(t, asHTTP1(t, r.peer().Do(testkit.WebFields("GET", target), nil)), want)

					old, expected := r.wire(r.main).send("GET "+target+" HTTP/1.0\r\nHost: app.test\r\n\r\n").next(t), parseWire(t, want)
					wantEqual(t, "status for HTTP/1.0", old.Status(), expected.Status())
					wantEqual(t, "body for HTTP/1.0", old.Body, expected.Body)
					wantList(t, "coding for HTTP/1.0", old.Values("Transfer-Encoding"))
				})
			})
		}
		for _, row := range goodResponses {
			run(row, func(wire) {})
		}
		for _, row := range closingResponses {
			run(row, func(w wire) { _ = w.Close() })
		}
	})
}

func TestRepliesToHEADHaveNoBody(t *testing.T) {
	over(t, webTopologies, func(t *testing.T, top topology) {
		r, backend := top.startWire(t)
		w, peer := r.wire(r.web), r.peer()
		for framing, length := range map[string][]string{"Content-Length: 5000000000\r\n\r\n": {"5000000000"}, inChunks: nil, "\r\n": nil} {
			target := backend.replying(okHead + framing)
			got := w.send("HEAD " + target + " HTTP/1.1\r\nHost: app.test\r\n\r\n").head(t)
			wantList(t, "length", got.Values("Content-Length"), length...)
			mirrored(t, w.send(rawGet("/next")).next(t))

			got = asHTTP1(t, peer.Do(testkit.WebFields("HEAD", target), nil))
			wantList(t, "length over HTTP/2", got.Values("Content-Length"), length...)
			wantEqual(t, "body over HTTP/2", got.Body, "")
		}
	})
}

func TestOurOwnRepliesToHEADHaveNoBody(t *testing.T) {
	t.Parallel()
	r := frameMode.start(t)
	r.backend.Kill()
	w := r.wire(r.web).send("HEAD / HTTP/1.1\r\nHost: app.test\r\nConnection: close\r\n\r\n")
	got := w.head(t)
	wantEqual(t, "status", got.Status(), http.StatusServiceUnavailable)
	w.wantEnd(t)
	got = asHTTP1(t, r.peer().Do(testkit.WebFields("HEAD", "/"), nil))
	wantEqual(t, "reply over HTTP/2", got.Start+got.Body, "HTTP/2 503")
}

func TestReasonPhraseIsTheBackends(t *testing.T) {
	over(t, webTopologies, func(t *testing.T, top topology) {
		r, backend := top.startWire(t)
		for _, line := range []string{"HTTP/1.1 200 OK", "HTTP/1.1 403 Token expired", "HTTP/1.1 299 Tr\xe8s bien"} {
			wantEqual(t, "status line", r.wire(r.web).send(rawGet(backend.replying(line+"\r\n"+helloBody))).next(t).Start, line)
		}
	})
}

// badResponse is sent with the connection left open, for the proxy to close.
type badResponse struct{ name, sent string }

var badResponseHeads = []badResponse{
	{"2.1 another protocol", "SSH-2.0-OpenSSH\r\n\r\n"},
	{"2.2 bare CR in a value", okHead + "X-A: 1\rSet-Cookie: a=1\r\n" + helloBody},
	{"2.2 bare CR in the reason", "HTTP/1.1 200 OK\rSet-Cookie: a=1\r\n" + helloBody},
	{"2.2 whitespace before the first field", okHead + " X-A: 1\r\n" + helloBody},
	{"4 a status of two digits", "HTTP/1.1 20 OK\r\n" + helloBody},
	{"4 a status of four digits", "HTTP/1.1 2000 OK\r\n" + helloBody},
	{"4 a status below 100", "HTTP/1.1 099 OK\r\n" + helloBody},
	{"4 a status with a sign", "HTTP/1.1 +20 OK\r\n" + helloBody},
	{"5 no colon", okHead + "X-A\r\n" + helloBody},
	{"5.1 a space before the colon", okHead + "Content-Length: 5\r\nTransfer-Encoding : chunked\r\n\r\n" + helloChunks},
	{"5.2 a folded line", okHead + "X-A: 1\r\n 2\r\n" + helloBody},
	{"9110 5.5 NUL in a value", okHead + "X-A: 1\x002\r\n" + helloBody},
	{"6.1 a length and chunked", okHead + "Content-Length: 3\r\n" + inChunks + helloChunks},
	{"6.1 chunked twice", okHead + "Transfer-Encoding: chunked, chunked\r\n\r\n" + helloChunks},
	{"6.1 a coding that we did not ask for", okHead + "Transfer-Encoding: gzip, chunked\r\n\r\n" + helloChunks},
	{"6.3 two lengths", okHead + "Content-Length: 4\r\n" + helloBody},
	{"6.3 a negative length", okHead + "Content-Length: -5\r\n\r\nhello"},
	{"6.3 a length that overflows", okHead + "Content-Length: 18446744073709551621\r\n\r\nhello"},
	{"9110 7.8 an upgrade that nobody asked for", "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n"},
}

var badResponseBodies = []badResponse{
	{"7.1 a size that overflows", okHead + inChunks + "10000000000000005\r\nhello\r\n0\r\n\r\n"},
	{"7.1 a size with a prefix", okHead + inChunks + "0x" + helloChunks},
	{"7.1 no size", okHead + inChunks + "5\r\nhello\r\n\r\n\r\n"},
	{"7.1 a chunk longer than its size", okHead + inChunks + "3\r\nhello0\r\n\r\n"},
	{"7.1.1 bare CR in an extension", okHead + inChunks + "5;a\rb\r\nhello\r\n0\r\n\r\n"},
	{"7.1.2 a trailer with no colon", okHead + inChunks + "5\r\nhello\r\n0\r\nX-Sum\r\n\r\n"},
	{"7.1.2 trailers over the limit", okHead + inChunks + "5\r\nhello\r\n0\r\nX-Sum: " + padding(300*kib) + "\r\n\r\n"},
}

// wantNotWhole checks that a GET of target ends in a 502 or a broken transfer.
func (r *rig) wantNotWhole(t *testing.T, target string) {
	t.Helper()
	w := r.wire(r.web).send(rawGet(target))
	got, err := testkit.ReadHead(w.reader)
	if err == nil {
		err = got.ReadBody(w.reader)
	}
	if err == nil && got.Status() != http.StatusBadGateway || errors.Is(err, testkit.ErrNotCanonical) || errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("over HTTP/1.1: got %q and %.100q (%v)", got.Start, got.Body, err)
	}
	if s := r.peer().Do(testkit.WebFields("GET", target), nil); s.Ended && s.Headers.Get(":status") != "502" || s.Reset && s.Code == 0 {
		t.Errorf("over HTTP/2: got %q and %.100q", s.Headers, s.Body)
	}
}

func TestBadHTTP1ResponsesFail(t *testing.T) {
	over(t, webTopologies, func(t *testing.T, top topology) {
		r, backend := top.startWire(t)
		run := func(row badResponse, fetchTwice func(t *testing.T, target string)) {
			t.Run(row.name, func(t *testing.T) {
				top.eachDelivery(func(send func(wire, string) wire) {
					reused := make(chan bool, 4)
					fetchTwice(t, backend.script(func(w wire, _ testkit.HTTP1) {
						_, err := send(w, row.sent).reader.Peek(1)
						reused <- err == nil
					}))
					for i := 0; i < 2 && !t.Failed(); i++ {
						wantEqual(t, "the connection was used again", testkit.Receive(t, "the backend's connection to close", reused), false)
					}
				})
			})
		}
		for _, row := range badResponseHeads {
			run(row, func(t *testing.T, target string) {
				for _, got := range []testkit.HTTP1{r.wire(r.web).send(rawGet(target)).next(t), asHTTP1(t, r.peer().Do(testkit.WebFields("GET", target), nil))} {
					wantEqual(t, "status", got.Status(), http.StatusBadGateway)
					wantText(t, got.Body, "splitproxy: ", "backend")
				}
			})
		}
		for _, row := range badResponseBodies {
			run(row, r.wantNotWhole)
		}
	})
}

func TestCutHTTP1ResponseNeverLooksWhole(t *testing.T) {
	t.Parallel()
	r, backend := frameMode.startWire(t)
	for _, whole := range []string{okHead + helloBody, okHead + inChunks + "5\r\nhello\r\n0\r\nX-Sum: 1\r\n\r\n"} {
		for cut := range len(whole) {
			r.wantNotWhole(t, backend.script(func(w wire, _ testkit.HTTP1) { _ = w.send(whole[:cut]).Close() }))
		}
	}
}

// A reset is the only sign that a reply with no length is not whole.
func TestResetInAReplyWithNoLengthBreaksTheTransfer(t *testing.T) {
	t.Parallel()
	r, backend := frameMode.startWire(t)
	begun := make(chan wire, 1)
	target := backend.script(func(w wire, _ testkit.HTTP1) { begun <- w.send(okHead + "\r\nhello") })
	r.eachWebClient(func(t *testing.T, client webClient) {
		response := client.open("GET", target, nil)
		wantNext(t, response.Body, "hello")
		conn := testkit.Receive(t, "the backend's connection", begun).Conn
		testkit.Check(t, errors.Join(conn.(interface{ SetLinger(int) error }).SetLinger(0), conn.Close()))
		if _, err := io.ReadAll(response.Body); err == nil {
			t.Error("the body looks whole")
		}
	})
}

const earlyHints = "HTTP/1.1 103 Early Hints\r\nLink: </a.css>; rel=preload\r\n\r\n"

func TestInterimResponsesPassAtOnce(t *testing.T) {
	over(t, webTopologies, func(t *testing.T, top topology) {
		r, backend := top.startWire(t)
		interims := []string{"HTTP/1.1 100 Continue\r\n\r\n", "HTTP/1.1 102 Processing\r\n\r\n", earlyHints, earlyHints, "HTTP/1.1 199 Odd\r\n\r\n"}
		begun := make(chan wire, 1)
		target := backend.script(func(w wire, _ testkit.HTTP1) { begun <- w.send(strings.Join(interims, "")) })
		finish := func() { testkit.Receive(t, "the request", begun).send(okHead + helloBody) }

		for _, port := range []string{r.main, r.web} {
			w := r.wire(port).send(rawGet(target))
			for _, want := range interims {
				got := w.next(t)
				wantMessage(t, got, want)
				wantList(t, "framing", append(got.Values("Content-Length"), got.Values("Transfer-Encoding")...))
			}
			finish()
			wantMessage(t, w.next(t), okHead+helloBody)
		}

		peer := r.peer()
		s := peer.Open(testkit.WebFields("GET", target), true)
		peer.Until("the hints", func() bool { return len(s.Interim) > 0 && s.Interim[len(s.Interim)-1].Get(":status") == "199" })
		wantList(t, "hints over HTTP/2", s.Interim[len(s.Interim)-2], ":status", "103", "link", "</a.css>; rel=preload")
		finish()
		wantMessage(t, asHTTP1(t, s), okHead+helloBody)

		// RFC 9110, 15.2: an HTTP/1.0 client would take one for the reply.
		old := r.wire(r.web).send("GET " + target + " HTTP/1.0\r\nHost: app.test\r\n\r\n")
		finish()
		wantMessage(t, old.next(t), okHead+helloBody)
	})
}

// RFC 9110, 10.1.1. Only the backend can say whether it wants the body.
func TestExpectContinueIsTheBackendsToAnswer(t *testing.T) {
	over(t, webTopologies, func(t *testing.T, top topology) {
		r, backend := top.startWire(t)
		echo := func(interim string) string {
			return backend.script(func(w wire, request testkit.HTTP1) {
				if request.ReadBody(w.send(interim).reader) == nil {
					w.send(mirror(request))
				}
			})
		}
		const denial = "HTTP/1.1 401 Unauthorized\r\n" + helloBody
		accepts, ignores, denies := echo("HTTP/1.1 100 Continue\r\n\r\n"), echo(""), backend.replying(denial)
		head := func(target string) string {
			return "PUT " + target + " HTTP/1.1\r\nHost: app.test\r\nExpect: 100-continue\r\nContent-Length: 5\r\n\r\n"
		}
		for _, port := range []string{r.main, r.web} {
			w := r.wire(port).send(head(accepts))
			wantMessage(t, w.next(t), "HTTP/1.1 100 Continue\r\n\r\n")
			wantMessage(t, mirrored(t, w.send("hello").final(t)), head(accepts)+"hello")

			// The body may still come or never, so nothing can follow on either side.
			w = r.wire(port).send(head(denies))
			wantMessage(t, w.next(t), denial)
			w.send(hidden).wantEnd(t)
		}

		peer := r.peer()
		fields := testkit.WebFields("PUT", accepts, "expect", "100-continue", "content-length", "5")
		s := peer.Open(fields, false)
		peer.Until("100 Continue", func() bool { return len(s.Interim) > 0 })
		wantMessage(t, mirrored(t, asHTTP1(t, s.Send([]byte("hello"), true))), head(accepts)+"hello")
		s = peer.Open(fields.With(":path", denies), false)
		wantMessage(t, asHTTP1(t, s), denial)
		wantEqual(t, "interim responses before a denial", len(s.Interim), 0)

		// A client need not wait, and a backend need not say anything.
		got := r.wire(r.web).send(head(ignores) + "hello").final(t)
		wantMessage(t, mirrored(t, got), head(ignores)+"hello")
	})
}
