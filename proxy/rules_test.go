package proxy_test

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"testing"
	"time"

	"golang.org/x/net/http2"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/splitproxy/splitproxy/internal/testkit"
)

// The main port's rules, which docs/architecture.md explains, hold in each of these.
var ruleTopologies = []topology{frameMode, messageMode, clientTLS}

// moment is how long a test listens for bytes that must not come.
const moment = 100 * time.Millisecond

func wantEOF(t *testing.T, reader io.Reader) {
	t.Helper()
	if n, err := reader.Read(make([]byte, 1)); n > 0 || !errors.Is(err, io.EOF) {
		t.Errorf("read %d bytes (%v), want the end of the connection", n, err)
	}
}

func TestRule1ConnectionThatBeganAsHTTP1Closes(t *testing.T) {
	over(t, []topology{frameMode, clientTLS}, func(t *testing.T, top topology) {
		r := top.start(t)
		r.backend.HandleWeb("/hints", func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(http.StatusEarlyHints)
			w.Header().Set("Connection", "keep-alive")
			w.WriteHeader(http.StatusOK)
		})
		for _, request := range []string{
			rawGet("/", "Connection: keep-alive"),
			rawGet("/hints"),
			rawGet("/", "Connection: Upgrade", "Upgrade: declined"),
			"GET / HTTP/1.0\r\nConnection: keep-alive\r\n\r\n",
			"OPTIONS * HTTP/1.1\r\nHost: app.test\r\n\r\n",
			"POST / HTTP/1.1\r\nHost: app.test\r\nExpect: 100-continue\r\nContent-Length: 1\r\n\r\nx",
			"POST / HTTP/1.1\r\nHost: app.test\r\nContent-Type: application/grpc\r\nContent-Length: 0\r\n\r\n",
		} {
			conn := r.dial(r.main)
			wantEqual(t, "close announced after "+request, exchange(t, conn, request).Close, true)
			wantEOF(t, conn)
		}

		conn := r.dial(r.web)
		for range 2 {
			wantEqual(t, "close announced on the web port", exchange(t, conn, rawGet("/")).Close, false)
		}
	})
}

func TestRule2IdleHTTP2ConnectionTakesHTTP1(t *testing.T) {
	over(t, ruleTopologies, func(t *testing.T, top topology) {
		r := top.start(t)
		used := []func(*testkit.Peer){
			func(*testkit.Peer) {},
			func(peer *testkit.Peer) { wantEcho(t, peer) },
			func(peer *testkit.Peer) { peer.Do(testkit.WebFields("GET", "/"), nil) },
			func(peer *testkit.Peer) { wantStatus(t, peer.Do(testkit.CallFields(testkit.FailMethod), hello), "5") },
		}
		for _, use := range used {
			peer := r.peer()
			use(peer)
			got := exchange(t, peer.Conn, "POST /crossed HTTP/1.1\r\nHost: app.test\r\nContent-Length: 4\r\n\r\nbody")
			seen := decodeSeen(t, got.body)
			wantEqual(t, "request", seen.Target+" "+seen.Body, "/crossed body")
			wantEqual(t, "scheme is https", seen.Header.Get("X-Forwarded-Proto") == "https", top.clientTLS)
			wantEqual(t, "close announced", got.Close, false)
			wantEcho(t, peer)
		}
		r.waitMetric(len(used), "crossings_repaired_total")
	})
}

// cross makes one HTTP/1 exchange on an HTTP/2 connection, as nginx does. A frame
// before or inside the reply fails the read, and one that came with its end the test.
func cross(t *testing.T, peer *testkit.Peer, request string) testkit.HTTP1 {
	t.Helper()
	w := newWire(peer.Conn).send(request)
	got := w.next(t)
	wantEqual(t, "bytes after the reply", w.reader.Buffered(), 0)
	return got
}

// wantCrossing checks that a web request works and leaves the connection open.
func wantCrossing(t *testing.T, peer *testkit.Peer) {
	t.Helper()
	got := cross(t, peer, "POST /echo HTTP/1.1\r\nHost: app.test\r\n"+helloBody)
	wantEqual(t, "echo", got.Body, "hello")
	if got.Closes() {
		t.Fatal("the reply closes a connection that began as HTTP/2")
	}
}

// pingFrame and callFrame, which is a whole call on stream 101, need no HPACK table.
const (
	pingFrame = "\x00\x00\x08\x06\x00\x00\x00\x00\x00" + "12345678"
	callFrame = "\x00\x00\x36\x01\x05\x00\x00\x00\x65" + "\x83\x86\x04\x15" + testkit.EchoMethod + "\x01\x08app.test\x0f\x10\x10application/grpc"
)

func TestRule2ProtocolsTakeTurns(t *testing.T) {
	over(t, topologies, func(t *testing.T, top topology) {
		r := top.start(t)
		r.backend.HandleWeb("/empty", func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusNoContent) })
		peer := r.peer()
		post := func(body string) func() {
			return func() {
				got := cross(t, peer, fmt.Sprintf("POST /echo HTTP/1.1\r\nHost: app.test\r\nContent-Length: %d\r\n\r\n%s", len(body), body))
				wantEqual(t, "echo", got.Body, body)
			}
		}
		turns := []func(){
			func() { wantEcho(t, peer) },
			func() {
				wantStatus(t, peer.Do(testkit.CallFields(testkit.EchoMethod), testkit.Message(noiseBytes(200*kib))), "0")
			},
			func() { decodeSeen(t, string(peer.Do(testkit.WebFields("GET", "/"), nil).Body)) },
			peer.Sync,
			post(callFrame),
			post(string(noiseBytes(300 * kib))), // its echo comes in chunks
			func() { wantEqual(t, "status", cross(t, peer, rawGet("/empty")).Start, "HTTP/1.1 204 No Content") },
			func() { decodeSeen(t, cross(t, peer, "\r\n"+rawGet("/")).Body) },
			func() {
				got := newWire(peer.Conn).send("HEAD / HTTP/1.1\r\nHost: app.test\r\n\r\n").head(t)
				wantEqual(t, "status", got.Status(), http.StatusOK)
			},
		}
		for _, first := range turns {
			for _, second := range turns {
				first()
				second()
			}
		}
		peer.Quiet(moment)
		wantEqual(t, "calls run", r.backend.Counts().Calls, 2*2*len(turns))
	})
}

func TestRule2HeaderTablesAndSettingsCarryOn(t *testing.T) {
	over(t, ruleTopologies, func(t *testing.T, top topology) {
		r := top.start(t)
		r.backend.HandleGRPC("/test/Mirror", func(stream grpc.ServerStream) error {
			return stream.SendHeader(metadata.MD{"x-note": metadata.ValueFromIncomingContext(stream.Context(), "x-note")})
		})
		for _, tableSize := range []uint32{4096, 0} {
			peer := r.peer(http2.Setting{ID: http2.SettingHeaderTableSize, Val: tableSize})
			before := len(peer.Log)
			// From its second use, each note is an index into the table.
			for _, note := range []string{"one", "two", "one", "three", "two", "one"} {
				call := peer.Do(testkit.CallFields("/test/Mirror", "x-note", note), nil)
				wantStatus(t, call, "0")
				wantEqual(t, "note", call.Headers.Get("x-note"), note)
				wantCrossing(t, peer)
			}
			wantEqual(t, "SETTINGS came again", hasFrame(peer.Log[before:], http2.FrameSettings), false)
		}
	})
}

func hasFrame(log []http2.FrameHeader, kind http2.FrameType) bool {
	return slices.ContainsFunc(log, func(frame http2.FrameHeader) bool { return frame.Type == kind })
}

func TestRule2ClientsWindowCarriesOn(t *testing.T) {
	over(t, ruleTopologies, func(t *testing.T, top topology) {
		peer := top.start(t).peer()
		peer.Hoard = true
		const window = 65535
		message := testkit.Message(noiseBytes(40_000))
		wantStatus(t, peer.Do(testkit.CallFields(testkit.EchoMethod), message), "0")
		wantCrossing(t, peer)

		call := peer.Open(testkit.CallFields(testkit.EchoMethod), false).Send(message, true).WaitBody(window - len(message))
		peer.Sync()
		wantEqual(t, "bytes within what was left of the window", len(call.Body), window-len(message))
		testkit.Check(t, peer.WriteWindowUpdate(0, window))
		wantStatus(t, call, "0")
		wantEqual(t, "echo", string(call.Body), string(message))
	})
}

func TestRule2StreamIDsCarryOn(t *testing.T) {
	over(t, ruleTopologies, func(t *testing.T, top topology) {
		r := top.start(t)
		peer := r.peer()
		skipped := peer.NextStream()
		done := peer.Do(testkit.CallFields(testkit.EchoMethod), hello)
		wantCrossing(t, peer)

		// These would be errors for a stream that had never been opened.
		testkit.Check(t, peer.WriteWindowUpdate(done.ID, 1))
		done.Cancel()
		wantEcho(t, peer)
		wantCrossing(t, peer)

		skipped.SendHeaders(testkit.CallFields(testkit.EchoMethod), true)
		peer.Until("an error", func() bool { return skipped.Reset || peer.GoAway != nil })
		wantEqual(t, "calls run", r.backend.Counts().Calls, 2)
	})
}

func TestRule2FramesWaitForTheEndOfTheReply(t *testing.T) {
	over(t, ruleTopologies, func(t *testing.T, top topology) {
		r := top.start(t)
		chunks := r.feed("/events", "text/event-stream")
		peer := r.peer()
		w := newWire(peer.Conn).send(rawGet("/events") + pingFrame)
		got := w.head(t)
		w.send(callFrame)
		chunks <- "event"
		time.Sleep(moment)
		wantEqual(t, "calls run during the reply", r.backend.Counts().Calls, 0)
		close(chunks)
		testkit.Check(t, got.ReadBody(w.reader))
		wantEqual(t, "events", got.Body, "event")

		frames := testkit.NewPeer(t, w)
		frames.Until("the answers", func() bool { return hasFrame(frames.Log, http2.FramePing) && hasFrame(frames.Log, http2.FrameHeaders) })
		wantEqual(t, "calls run", r.backend.Counts().Calls, 1)
	})
}

func TestRule2LastRequestEndsBothProtocols(t *testing.T) {
	over(t, ruleTopologies, func(t *testing.T, top topology) {
		r := top.start(t)
		r.backend.HandleWeb("/upload", refuseUpload)
		requests := maps.Clone(lastRequests)
		requests["an unread body"] = "POST /upload HTTP/1.1\r\nHost: app.test\r\nContent-Length: 1000000\r\n\r\n."
		requests["a body that was never asked for"] = "POST /upload HTTP/1.1\r\nHost: app.test\r\nExpect: 100-continue\r\nContent-Length: 5\r\n\r\n"
		requests["a bad request"] = postHead + "Content-Length: 0\r\nContent-Length: 17\r\n\r\n"
		for name, request := range requests {
			t.Run(name, func(t *testing.T) {
				peer := testkit.ClientPeer(t, r.dial(r.main, "h2"))
				wantEcho(t, peer)
				w := newWire(peer.Conn).send(request)
				got := w.next(t)
				wantEqual(t, "close announced", got.Closes(), true)
				w.send(pingFrame + callFrame).wantEnd(t)
			})
		}
		r.waitMetric(0, "open_connections")
		wantEqual(t, "calls run, one before each request", r.backend.Counts().Calls, len(requests))
	})
}

// nginx pools a connection unless its reply said close, and does not retry.
func TestRule2ConnectionLivesUnlessTheReplySaysOtherwise(t *testing.T) {
	over(t, ruleTopologies, func(t *testing.T, top topology) {
		r, backend := top.startWire(t, func(r *rig) { r.config.GRPCBackend = testkit.StartBackend(t, testkit.BackendOptions{}).URL() })
		closing := func(reply string) string {
			return backend.script(func(w wire, _ testkit.HTTP1) { _ = w.send(reply).Close() })
		}
		early := backend.script(func(w wire, request testkit.HTTP1) { _ = request.ReadBody(w.send(okHead + helloBody).reader) })
		for name, test := range map[string]struct{ request, afterTheReply string }{
			"the backend closes":     {request: rawGet(closing(okHead + "Connection: close\r\n" + helloBody))},
			"a reply with no length": {request: rawGet(closing(okHead + "\r\nhello"))},
			"no reply":               {request: rawGet(closing(""))},
			"a declined upgrade":     {request: rawGet("/", "Connection: Upgrade", "Upgrade: websocket")},
			"gRPC over HTTP 1":       {request: postHead + "Content-Type: application/grpc\r\n" + helloBody},
			"an early reply":         {fmt.Sprintf("POST %s HTTP/1.1\r\nHost: app.test\r\nContent-Length: %d\r\n\r\n", early, len(pingFrame)), pingFrame},
		} {
			t.Run(name, func(t *testing.T) {
				peer := testkit.ClientPeer(t, r.dial(r.main, "h2"))
				got := cross(t, peer, test.request)
				if w := newWire(peer.Conn).send(test.afterTheReply); got.Closes() {
					w.wantEnd(t)
				} else {
					peer.Quiet(moment)
					wantEcho(t, peer)
				}
			})
		}
	})
}

func TestRule2UpgradeIsForGood(t *testing.T) {
	over(t, ruleTopologies, func(t *testing.T, top topology) {
		r, backend := top.startWire(t)
		target := backend.script(func(w wire, _ testkit.HTTP1) {
			_, _ = io.CopyN(w.send(switchToTCP).Conn, w, int64(len(pingFrame)))
			_ = w.Close()
		})
		w := newWire(r.peer().Conn).send(rawGet(target, "Connection: Upgrade", "Upgrade: tcp"))
		wantMessage(t, w.next(t), switchToTCP)
		wantNext(t, w.send(pingFrame), pingFrame)
		w.wantEnd(t)
	})
}

func TestRule2BrokenExchangeEndsTheConnection(t *testing.T) {
	over(t, ruleTopologies, func(t *testing.T, top topology) {
		r := top.start(t)
		left := newWire(r.peer().Conn).send(rawGet(testkit.WatchPath))
		left.head(t)
		testkit.Check(t, left.Close())
		r.waitOpen(0)
		r.waitMetric(0, "open_connections")

		cut := newWire(r.peer().Conn).send(rawGet(testkit.WatchPath))
		cut.head(t)
		r.backend.Kill()
		cut.wantEnd(t)
	})
}

func TestRule2HeaderTimeoutStartsWithEachRequest(t *testing.T) {
	t.Parallel()
	const timeout = time.Second
	r := frameMode.start(t, func(r *rig) { r.config.HeaderTimeout = timeout })
	idle, slowHead, slowFrame := r.peer(), r.peer(), r.peer()
	for _, peer := range []*testkit.Peer{idle, slowHead, slowFrame} {
		wantCrossing(t, peer)
	}
	write(t, slowHead.Conn, "G")
	write(t, slowFrame.Conn, callFrame[:10])
	idle.Quiet(timeout * 5 / 4)
	wantEcho(t, idle)
	wantClosed(t, slowHead.Conn)
	wantClosed(t, slowFrame.Conn)
}

func TestRule2IdleH2CConnectionTakesTLS(t *testing.T) {
	t.Parallel()
	r := frameMode.start(t)
	peer := r.peer()
	wantEcho(t, peer)
	conn := tls.Client(peer.Conn, &tls.Config{RootCAs: r.ca.Pool, ServerName: "localhost"})
	seen := decodeSeen(t, exchange(t, conn, rawGet("/")).body)
	wantEqual(t, "scheme", seen.Header.Get("X-Forwarded-Proto"), "https")
	wantEOF(t, conn)
	r.waitMetric(1, "crossings_repaired_total")
}

// Both requests are in one packet, so the HTTP/1 bytes are already in whatever
// buffer the frames were read into.
func TestRule2KeepsBytesReadWithTheLastFrame(t *testing.T) {
	t.Parallel()
	r := frameMode.start(t)
	peer := r.peer()
	wantEcho(t, peer)
	const windowUpdate = "\x00\x00\x04\x08\x00\x00\x00\x00\x00\x00\x00\x00\x01"
	wantEqual(t, "target", decodeSeen(t, exchange(t, peer.Conn, windowUpdate+rawGet("/crossed")).body).Target, "/crossed")
}

func TestRule2SecondPrefaceStartsNothing(t *testing.T) {
	t.Parallel()
	peer := frameMode.start(t).peer()
	wantEcho(t, peer)
	write(t, peer.Conn, http2.ClientPreface)
	// Whether the answer is an HTTP/1 error or a GOAWAY, the connection ends.
	rest, _ := io.ReadAll(peer.Conn)
	if len(rest) > 3 && rest[0] == 0 && http2.FrameType(rest[3]) == http2.FrameSettings {
		t.Errorf("a second preface started HTTP/2 again: %q", rest)
	}
}

func TestRule3NothingFollowsTheLastStream(t *testing.T) {
	over(t, ruleTopologies, func(t *testing.T, top topology) {
		r := top.start(t)
		peer := r.peer()
		// A byte after a stream's end would be taken for the start of the next
		// reply. A PING's ack shows the spot, since that is still answered.
		wantSilenceSince := func(call *testkit.Stream) {
			t.Helper()
			call.Wait()
			before := len(peer.Log)
			peer.Sync()
			wantEqual(t, "frames after the end of the last stream", len(peer.Log)-before, 1)
		}
		for size := 0; size < 600*kib; size += 40 * kib {
			body := testkit.Message(noiseBytes(size))
			wantSilenceSince(peer.Do(testkit.CallFields(testkit.EchoMethod), body))
			wantSilenceSince(peer.Do(testkit.WebFields("POST", testkit.EchoPath), body))
		}
		peer.Quiet(moment)

		before := len(peer.Log)
		testkit.Check(t, peer.WriteSettings())
		peer.Until("the ack of SETTINGS", func() bool { return len(peer.Log) > before })
		wantEqual(t, "answer", peer.Log[before].Type, http2.FrameSettings)
		testkit.Check(t, peer.WriteWindowUpdate(0, 0))
		peer.Until("the answer to a protocol error", func() bool { return peer.GoAway != nil })
	})
}

func TestRule3HeldCreditWaitsOutAWebRequest(t *testing.T) {
	over(t, ruleTopologies, func(t *testing.T, top topology) {
		peer := top.start(t).peer()
		// Data for a call that has ended earns credit, which must come back in
		// some later call, or these would run out of it.
		for sent, window := 0, peer.ConnWindow(); sent <= window; {
			call := peer.Open(testkit.CallFields(testkit.FailMethod), false)
			wantStatus(t, call, "5")
			size := call.Window()
			if size < 16*kib {
				t.Fatalf("the window has shrunk to %d", size)
			}
			sent += size
			before := peer.ConnWindow()
			call.Send(make([]byte, size), true)
			wantCrossing(t, peer)
			if wantEcho(t, peer); peer.ConnWindow() > before {
				break
			}
		}
		wantCrossing(t, peer)
		peer.Quiet(moment)
	})
}

func TestRule3CancelledStreamIsSilentInAWebRequest(t *testing.T) {
	over(t, ruleTopologies, func(t *testing.T, top topology) {
		r := top.start(t)
		peer := r.peer()
		for _, fields := range []testkit.Fields{testkit.CallFields(testkit.WatchMethod), testkit.WebFields("GET", testkit.WatchPath)} {
			for range 10 {
				peer.Open(fields, true).WaitHeaders().Cancel()
				wantCrossing(t, peer)
			}
		}
		r.waitOpen(0)
		peer.Quiet(moment)
		wantEcho(t, peer)
	})
}

func TestRule4LateResetStaysOutOfWebRequests(t *testing.T) {
	over(t, ruleTopologies, func(t *testing.T, top topology) {
		const resetDelay = time.Second
		r := top.start(t)
		chunks := r.feed("/events", "text/event-stream")
		// Each connection has a call that the client never ends. On a slow machine
		// its reset may rightly come first, and then it takes another try.
		begin := func(request string) (peer *testkit.Peer, w wire) {
			testkit.Eventually(t, "a request that comes before the reset", func() bool {
				peer = r.peer()
				began := time.Now()
				wantStatus(t, peer.Open(testkit.CallFields(testkit.FailMethod), false), "5")
				w = newWire(peer.Conn).send(request)
				first, err := w.reader.Peek(1)
				testkit.Check(t, err)
				if first[0] == 0 && time.Since(began) >= resetDelay {
					testkit.Check(t, w.Close())
					r.waitOpen(0)
					return false
				}
				return true
			})
			return peer, w
		}
		after, w := begin(rawGet("/"))
		decodeSeen(t, w.next(t).Body)
		inside, w := begin(rawGet("/events"))
		got := w.head(t)

		after.Quiet(resetDelay * 3 / 2)
		chunks <- "event"
		close(chunks)
		testkit.Check(t, got.ReadBody(w.reader))
		wantEqual(t, "events", got.Body, "event")
		wantEqual(t, "bytes after the reply", w.reader.Buffered(), 0)
		inside.Quiet(moment)
		wantEcho(t, after)
		wantEcho(t, inside)
	})
}

func TestRule4NoResetAfterAFinishedReply(t *testing.T) {
	over(t, ruleTopologies, func(t *testing.T, top topology) {
		r := top.start(t)
		r.backend.HandleWeb("/upload", refuseUpload)
		peer := r.peer()
		began := time.Now()
		var polite, lingering []*testkit.Stream
		for _, fields := range []testkit.Fields{testkit.CallFields(testkit.FailMethod), testkit.WebFields("POST", "/upload")} {
			polite = append(polite, peer.Open(fields, false).Send(hello, false).Wait().Send(nil, true))
			lingering = append(lingering, peer.Open(fields, false).Send(hello, false).Wait())
		}
		for _, stream := range lingering {
			peer.Until("a reset", func() bool { return stream.Reset })
			wantEqual(t, "reset code", stream.Code, http2.ErrCodeNo)
			if waited := time.Since(began); waited < time.Second {
				t.Errorf("reset after only %v", waited)
			}
		}
		peer.Sync()
		for _, stream := range polite {
			wantEqual(t, "reset although the client ended its side", stream.Reset, false)
		}
	})
}

func TestRule5LateFramesAreDiscardedInSilence(t *testing.T) {
	over(t, ruleTopologies, func(t *testing.T, top topology) {
		r := top.start(t)
		peer := r.peer()
		late := func() {
			call := peer.Open(testkit.CallFields(testkit.FailMethod), false)
			wantStatus(t, call, "5")
			before := len(peer.Log)
			testkit.Check(t, peer.WriteSettingsAck())
			testkit.Check(t, peer.WritePing(true, [8]byte{}))
			testkit.Check(t, peer.WriteWindowUpdate(call.ID, 1))
			if call.Window() < 16*kib {
				t.Fatalf("the window has shrunk to %d: discarded DATA earns no credit", call.Window())
			}
			call.Send(make([]byte, call.Window()), true)
			peer.Sync()
			wantEqual(t, "frames in answer, the PING's ack included", len(peer.Log)-before, 1)
		}
		late()
		// Credit must come back, with a later stream, before the window runs out.
		before, window := len(peer.Log), peer.ConnWindow()
		for sent := 0; sent <= window; sent += 16 * kib {
			if late(); slices.ContainsFunc(peer.Log[before:], func(frame http2.FrameHeader) bool {
				return frame.Type == http2.FrameWindowUpdate && frame.StreamID == 0
			}) {
				return
			}
		}
		t.Error("no credit came back")
	})
}

func TestRule5DataAfterTheClientsOwnEndIsAnError(t *testing.T) {
	t.Parallel()
	r := frameMode.start(t)
	for _, method := range []string{testkit.WatchMethod, testkit.EchoMethod} {
		peer := r.peer()
		call := peer.Open(testkit.CallFields(method), true).WaitHeaders()
		testkit.Check(t, peer.WriteData(call.ID, false, hello))
		peer.Until("an error", func() bool { return call.Reset || peer.GoAway != nil })
		if !call.Reset {
			call.Code = peer.GoAway.Code
		}
		wantEqual(t, "error", call.Code, http2.ErrCodeStreamClosed)
	}
}

// A socket closed with unread bytes sends a reset, which costs nginx the reply.
func TestRule6HTTP1CloseReadsWhatTheClientStillSends(t *testing.T) {
	over(t, []topology{frameMode, clientTLS}, func(t *testing.T, top topology) {
		r := top.start(t)
		r.backend.HandleWeb("/upload", refuseUpload)
		conn := r.dial(r.main)
		write(t, conn, "POST /upload HTTP/1.1\r\nHost: app.test\r\nContent-Length: 100000000\r\n\r\n"+padding(64*kib))
		reader := bufio.NewReader(conn)
		got, err := readAll(http.ReadResponse(reader, nil))
		testkit.Check(t, err)
		wantEqual(t, "status", got.StatusCode, http.StatusRequestEntityTooLarge)
		wantEOF(t, reader)
		// This is more than the kernel would buffer for a socket that nobody reads.
		_, err = io.Copy(conn, noise(12*mib))
		testkit.Check(t, err)
		testkit.Check(t, conn.Close())
		r.waitMetric(0, "open_connections")
	})
}

func TestRule7GoAwayOnlyInsideAnOpenStream(t *testing.T) {
	over(t, ruleTopologies, func(t *testing.T, top topology) {
		r := top.start(t)
		idle, busy := r.peer(), r.peer()
		wantEcho(t, idle)
		call := busy.Open(testkit.CallFields(testkit.EchoMethod), false).Send(hello, false).WaitBody(len(hello))
		stopped := r.shutdown(testkit.Context(t))

		busy.Until("GOAWAY", func() bool { return busy.GoAway != nil })
		wantEqual(t, "GOAWAY's code", busy.GoAway.Code, http2.ErrCodeNo)
		// This call might have been on its way, so the GOAWAY must cover it too.
		crossing := busy.Do(testkit.CallFields(testkit.EchoMethod), hello)
		wantStatus(t, crossing, "0")
		wantEqual(t, "both calls are covered", busy.GoAway.LastStream >= crossing.ID, true)
		wantStatus(t, call.Send(hello, true), "0")
		wantEOF(t, busy.Conn)
		wantEOF(t, idle.Conn)
		testkit.Check(t, errors.Join(busy.Conn.Close(), idle.Conn.Close()))
		testkit.Check(t, testkit.Receive(t, "Shutdown", stopped))
	})
}

func TestRule7NoGoAwayInOrAfterAWebRequest(t *testing.T) {
	over(t, ruleTopologies, func(t *testing.T, top topology) {
		r := top.start(t)
		chunks := r.feed("/events", "text/event-stream")
		idle, replying, uploading, calling := r.peer(), r.peer(), r.peer(), r.peer()
		for _, peer := range []*testkit.Peer{idle, replying, uploading, calling} {
			wantEcho(t, peer)
			wantCrossing(t, peer)
		}
		r.waitOpen(0)
		events := newWire(replying.Conn).send(rawGet("/events"))
		got := events.head(t)
		upload := newWire(uploading.Conn).send("POST /echo HTTP/1.1\r\nHost: app.test\r\nContent-Length: 5\r\n\r\nhe")
		call := calling.Open(testkit.CallFields(testkit.EchoMethod), false).Send(hello, false).WaitBody(len(hello))
		r.waitOpen(3)
		stopped := r.shutdown(testkit.Context(t))

		calling.Until("GOAWAY", func() bool { return calling.GoAway != nil })
		wantEqual(t, "the call is covered", calling.GoAway.LastStream >= call.ID, true)
		wantStatus(t, call.Send(hello, true), "0")

		time.Sleep(moment) // for the drain to reach the other connections
		chunks <- "event"
		close(chunks)
		testkit.Check(t, got.ReadBody(events.reader))
		wantEqual(t, "events", got.Body, "event")
		got = upload.send("llo").next(t)
		wantEqual(t, "echo", got.Body, "hello")
		wantEqual(t, "close announced in a reply that began in the drain", got.Closes(), true)

		for _, w := range []wire{events, upload, newWire(idle.Conn), newWire(calling.Conn)} {
			wantEOF(t, w)
			_ = w.Close()
		}
		testkit.Check(t, testkit.Receive(t, "Shutdown", stopped))
	})
}

// The drain looks at connections from time to time, and would miss a short call.
func TestRule7GoAwayGoesInsideTheNextCall(t *testing.T) {
	t.Parallel()
	r := frameMode.start(t)
	chunks := r.feed("/events", "text/event-stream")
	w := newWire(r.peer().Conn).send(rawGet("/events") + callFrame)
	got := w.head(t)
	stopped := r.shutdown(testkit.Context(t))
	time.Sleep(moment) // for the drain to reach the connection
	close(chunks)
	testkit.Check(t, got.ReadBody(w.reader))

	frames := testkit.NewPeer(t, w)
	frames.Until("the call's answer", func() bool { return hasFrame(frames.Log, http2.FrameHeaders) })
	wantEqual(t, "GOAWAY came first", frames.GoAway != nil, true)
	testkit.Check(t, w.Close())
	testkit.Check(t, testkit.Receive(t, "Shutdown", stopped))
}

func TestRule7ForcedEndWritesNoFrameInAWebRequest(t *testing.T) {
	over(t, ruleTopologies, func(t *testing.T, top topology) {
		r := top.start(t)
		peer := r.peer()
		wantEcho(t, peer)
		w := newWire(peer.Conn).send(rawGet(testkit.WatchPath))
		w.head(t)
		ctx, cancel := context.WithTimeout(t.Context(), moment)
		defer cancel()
		r.shutdown(ctx)
		w.wantEnd(t)
	})
}
