package rules_test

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
	"github.com/splitproxy/splitproxy/internal/testkit/rig"
)

func TestRule1ConnectionThatBeganAsHTTP1Closes(t *testing.T) {
	rig.Over(t, []rig.Topology{rig.FrameMode, rig.ClientTLS}, func(t *testing.T, top rig.Topology) {
		r := top.Start(t)
		r.Backend.HandleWeb("/hints", func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(http.StatusEarlyHints)
			w.Header().Set("Connection", "keep-alive")
			w.WriteHeader(http.StatusOK)
		})
		for _, request := range []string{
			rig.RawGet("/", "Connection: keep-alive"),
			rig.RawGet("/hints"),
			rig.RawGet("/", "Connection: Upgrade", "Upgrade: declined"),
			"GET / HTTP/1.0\r\nConnection: keep-alive\r\n\r\n",
			"OPTIONS * HTTP/1.1\r\nHost: app.test\r\n\r\n",
			"POST / HTTP/1.1\r\nHost: app.test\r\nExpect: 100-continue\r\nContent-Length: 1\r\n\r\nx",
			"POST / HTTP/1.1\r\nHost: app.test\r\nContent-Type: application/grpc\r\nContent-Length: 0\r\n\r\n",
		} {
			conn := r.Dial(r.Main)
			rig.WantEqual(t, "close announced after "+request, rig.Exchange(t, conn, request).Close, true)
			rig.WantEOF(t, conn)
		}

		conn := r.Dial(r.Web)
		for range 2 {
			rig.WantEqual(t, "close announced on the web port", rig.Exchange(t, conn, rig.RawGet("/")).Close, false)
		}
	})
}

func TestRule2IdleHTTP2ConnectionTakesHTTP1(t *testing.T) {
	rig.Over(t, rig.RuleTopologies, func(t *testing.T, top rig.Topology) {
		r := top.Start(t)
		used := []func(*testkit.Peer){
			func(*testkit.Peer) {},
			func(peer *testkit.Peer) { rig.WantEcho(t, peer) },
			func(peer *testkit.Peer) { peer.Do(testkit.WebFields("GET", "/"), nil) },
			func(peer *testkit.Peer) {
				rig.WantStatus(t, peer.Do(testkit.CallFields(testkit.FailMethod), rig.Hello), "5")
			},
		}
		for _, use := range used {
			peer := r.Peer()
			use(peer)
			got := rig.Exchange(t, peer.Conn, "POST /crossed HTTP/1.1\r\nHost: app.test\r\nContent-Length: 4\r\n\r\nbody")
			seen := rig.DecodeSeen(t, got.Body)
			rig.WantEqual(t, "request", seen.Target+" "+seen.Body, "/crossed body")
			rig.WantEqual(t, "scheme is https", seen.Header.Get("X-Forwarded-Proto") == "https", top.ClientTLS)
			rig.WantEqual(t, "close announced", got.Close, false)
			rig.WantEcho(t, peer)
		}
		r.WaitMetric(len(used), "crossings_repaired_total")
	})
}

// cross makes one HTTP/1 exchange on an HTTP/2 connection, as nginx does. A frame
// before or inside the reply fails the read, and one that came with its end the test.
func cross(t *testing.T, peer *testkit.Peer, request string) testkit.HTTP1 {
	t.Helper()
	w := rig.NewWire(peer.Conn).Send(request)
	got := w.Next(t)
	rig.WantEqual(t, "bytes after the reply", w.Reader.Buffered(), 0)
	return got
}

// wantCrossing checks that a web request works and leaves the connection open.
func wantCrossing(t *testing.T, peer *testkit.Peer) {
	t.Helper()
	got := cross(t, peer, "POST /echo HTTP/1.1\r\nHost: app.test\r\n"+rig.HelloBody)
	rig.WantEqual(t, "echo", got.Body, "hello")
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
	rig.Over(t, rig.Topologies, func(t *testing.T, top rig.Topology) {
		r := top.Start(t)
		r.Backend.HandleWeb("/empty", func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusNoContent) })
		peer := r.Peer()
		post := func(body string) func() {
			return func() {
				got := cross(t, peer, fmt.Sprintf("POST /echo HTTP/1.1\r\nHost: app.test\r\nContent-Length: %d\r\n\r\n%s", len(body), body))
				rig.WantEqual(t, "echo", got.Body, body)
			}
		}
		turns := []func(){
			func() { rig.WantEcho(t, peer) },
			func() {
				rig.WantStatus(t, peer.Do(testkit.CallFields(testkit.EchoMethod), testkit.Message(rig.NoiseBytes(200*rig.KiB))), "0")
			},
			func() { rig.DecodeSeen(t, string(peer.Do(testkit.WebFields("GET", "/"), nil).Body)) },
			peer.Sync,
			post(callFrame),
			post(string(rig.NoiseBytes(300 * rig.KiB))), // its echo comes in chunks
			func() {
				rig.WantEqual(t, "status", cross(t, peer, rig.RawGet("/empty")).Start, "HTTP/1.1 204 No Content")
			},
			func() { rig.DecodeSeen(t, cross(t, peer, "\r\n"+rig.RawGet("/")).Body) },
			func() {
				got := rig.NewWire(peer.Conn).Send("HEAD / HTTP/1.1\r\nHost: app.test\r\n\r\n").Head(t)
				rig.WantEqual(t, "status", got.Status(), http.StatusOK)
			},
		}
		for _, first := range turns {
			for _, second := range turns {
				first()
				second()
			}
		}
		peer.Quiet(rig.Moment)
		rig.WantEqual(t, "calls run", r.Backend.Counts().Calls, 2*2*len(turns))
	})
}

func TestRule2HeaderTablesAndSettingsCarryOn(t *testing.T) {
	rig.Over(t, rig.RuleTopologies, func(t *testing.T, top rig.Topology) {
		r := top.Start(t)
		r.Backend.HandleGRPC("/test/Mirror", func(stream grpc.ServerStream) error {
			return stream.SendHeader(metadata.MD{"x-note": metadata.ValueFromIncomingContext(stream.Context(), "x-note")})
		})
		for _, tableSize := range []uint32{4096, 0} {
			peer := r.Peer(http2.Setting{ID: http2.SettingHeaderTableSize, Val: tableSize})
			before := len(peer.Log)
			// From its second use, each note is an index into the table.
			for _, note := range []string{"one", "two", "one", "three", "two", "one"} {
				call := peer.Do(testkit.CallFields("/test/Mirror", "x-note", note), nil)
				rig.WantStatus(t, call, "0")
				rig.WantEqual(t, "note", call.Headers.Get("x-note"), note)
				wantCrossing(t, peer)
			}
			rig.WantEqual(t, "SETTINGS came again", hasFrame(peer.Log[before:], http2.FrameSettings), false)
		}
	})
}

func hasFrame(log []http2.FrameHeader, kind http2.FrameType) bool {
	return slices.ContainsFunc(log, func(frame http2.FrameHeader) bool { return frame.Type == kind })
}

func TestRule2ClientsWindowCarriesOn(t *testing.T) {
	rig.Over(t, rig.RuleTopologies, func(t *testing.T, top rig.Topology) {
		peer := top.Start(t).Peer()
		peer.Hoard = true
		const window = 65535
		message := testkit.Message(rig.NoiseBytes(40_000))
		rig.WantStatus(t, peer.Do(testkit.CallFields(testkit.EchoMethod), message), "0")
		wantCrossing(t, peer)

		call := peer.Open(testkit.CallFields(testkit.EchoMethod), false).Send(message, true).WaitBody(window - len(message))
		peer.Sync()
		rig.WantEqual(t, "bytes within what was left of the window", len(call.Body), window-len(message))
		testkit.Check(t, peer.WriteWindowUpdate(0, window))
		rig.WantStatus(t, call, "0")
		rig.WantEqual(t, "echo", string(call.Body), string(message))
	})
}

func TestRule2StreamIDsCarryOn(t *testing.T) {
	rig.Over(t, rig.RuleTopologies, func(t *testing.T, top rig.Topology) {
		r := top.Start(t)
		peer := r.Peer()
		skipped := peer.NextStream()
		done := peer.Do(testkit.CallFields(testkit.EchoMethod), rig.Hello)
		wantCrossing(t, peer)

		// These would be errors for a stream that had never been opened.
		testkit.Check(t, peer.WriteWindowUpdate(done.ID, 1))
		done.Cancel()
		rig.WantEcho(t, peer)
		wantCrossing(t, peer)

		skipped.SendHeaders(testkit.CallFields(testkit.EchoMethod), true)
		peer.Until("an error", func() bool { return skipped.Reset || peer.GoAway != nil })
		rig.WantEqual(t, "calls run", r.Backend.Counts().Calls, 2)
	})
}

func TestRule2FramesWaitForTheEndOfTheReply(t *testing.T) {
	rig.Over(t, rig.RuleTopologies, func(t *testing.T, top rig.Topology) {
		r := top.Start(t)
		chunks := r.Feed("/events", "text/event-stream")
		peer := r.Peer()
		w := rig.NewWire(peer.Conn).Send(rig.RawGet("/events") + pingFrame)
		got := w.Head(t)
		w.Send(callFrame)
		chunks <- "event"
		time.Sleep(rig.Moment)
		rig.WantEqual(t, "calls run during the reply", r.Backend.Counts().Calls, 0)
		close(chunks)
		testkit.Check(t, got.ReadBody(w.Reader))
		rig.WantEqual(t, "events", got.Body, "event")

		frames := testkit.NewPeer(t, w)
		frames.Until("the answers", func() bool { return hasFrame(frames.Log, http2.FramePing) && hasFrame(frames.Log, http2.FrameHeaders) })
		rig.WantEqual(t, "calls run", r.Backend.Counts().Calls, 1)
	})
}

func TestRule2LastRequestEndsBothProtocols(t *testing.T) {
	rig.Over(t, rig.RuleTopologies, func(t *testing.T, top rig.Topology) {
		r := top.Start(t)
		r.Backend.HandleWeb("/upload", rig.RefuseUpload)
		requests := maps.Clone(rig.LastRequests)
		requests["an unread body"] = "POST /upload HTTP/1.1\r\nHost: app.test\r\nContent-Length: 1000000\r\n\r\n."
		requests["a body that was never asked for"] = "POST /upload HTTP/1.1\r\nHost: app.test\r\nExpect: 100-continue\r\nContent-Length: 5\r\n\r\n"
		requests["a bad request"] = rig.PostHead + "Content-Length: 0\r\nContent-Length: 17\r\n\r\n"
		for name, request := range requests {
			t.Run(name, func(t *testing.T) {
				peer := testkit.ClientPeer(t, r.Dial(r.Main, "h2"))
				rig.WantEcho(t, peer)
				w := rig.NewWire(peer.Conn).Send(request)
				got := w.Next(t)
				rig.WantEqual(t, "close announced", got.Closes(), true)
				w.Send(pingFrame + callFrame).WantEnd(t)
			})
		}
		r.WaitMetric(0, "open_connections")
		rig.WantEqual(t, "calls run, one before each request", r.Backend.Counts().Calls, len(requests))
	})
}

// nginx pools a connection unless its reply said close, and does not retry.
func TestRule2ConnectionLivesUnlessTheReplySaysOtherwise(t *testing.T) {
	rig.Over(t, rig.RuleTopologies, func(t *testing.T, top rig.Topology) {
		r, backend := top.StartWire(t, func(r *rig.Rig) { r.Config.GRPCBackend = testkit.StartBackend(t, testkit.BackendOptions{}).URL() })
		closing := func(reply string) string {
			return backend.Script(func(w rig.Wire, _ testkit.HTTP1) { _ = w.Send(reply).Close() })
		}
		early := backend.Script(func(w rig.Wire, request testkit.HTTP1) {
			_ = request.ReadBody(w.Send(rig.OKHead + rig.HelloBody).Reader)
		})
		for name, test := range map[string]struct{ request, afterTheReply string }{
			"the backend closes":     {request: rig.RawGet(closing(rig.OKHead + "Connection: close\r\n" + rig.HelloBody))},
			"a reply with no length": {request: rig.RawGet(closing(rig.OKHead + "\r\nhello"))},
			"no reply":               {request: rig.RawGet(closing(""))},
			"a declined upgrade":     {request: rig.RawGet("/", "Connection: Upgrade", "Upgrade: websocket")},
			"gRPC over HTTP 1":       {request: rig.PostHead + "Content-Type: application/grpc\r\n" + rig.HelloBody},
			"an early reply":         {fmt.Sprintf("POST %s HTTP/1.1\r\nHost: app.test\r\nContent-Length: %d\r\n\r\n", early, len(pingFrame)), pingFrame},
		} {
			t.Run(name, func(t *testing.T) {
				peer := testkit.ClientPeer(t, r.Dial(r.Main, "h2"))
				got := cross(t, peer, test.request)
				if w := rig.NewWire(peer.Conn).Send(test.afterTheReply); got.Closes() {
					w.WantEnd(t)
				} else {
					peer.Quiet(rig.Moment)
					rig.WantEcho(t, peer)
				}
			})
		}
	})
}

func TestRule2UpgradeIsForGood(t *testing.T) {
	rig.Over(t, rig.RuleTopologies, func(t *testing.T, top rig.Topology) {
		r, backend := top.StartWire(t)
		target := backend.Script(func(w rig.Wire, _ testkit.HTTP1) {
			_, _ = io.CopyN(w.Send(rig.SwitchToTCP).Conn, w, int64(len(pingFrame)))
			_ = w.Close()
		})
		w := rig.NewWire(r.Peer().Conn).Send(rig.RawGet(target, "Connection: Upgrade", "Upgrade: tcp"))
		rig.WantMessage(t, w.Next(t), rig.SwitchToTCP)
		rig.WantNext(t, w.Send(pingFrame), pingFrame)
		w.WantEnd(t)
	})
}

func TestRule2BrokenExchangeEndsTheConnection(t *testing.T) {
	rig.Over(t, rig.RuleTopologies, func(t *testing.T, top rig.Topology) {
		r := top.Start(t)
		left := rig.NewWire(r.Peer().Conn).Send(rig.RawGet(testkit.WatchPath))
		left.Head(t)
		testkit.Check(t, left.Close())
		r.WaitOpen(0)
		r.WaitMetric(0, "open_connections")

		cut := rig.NewWire(r.Peer().Conn).Send(rig.RawGet(testkit.WatchPath))
		cut.Head(t)
		r.Backend.Kill()
		cut.WantEnd(t)
	})
}

func TestRule2HeaderTimeoutStartsWithEachRequest(t *testing.T) {
	testkit.InBubbleUnlessFull(t, func(t *testing.T) {
		const timeout = time.Second
		r := rig.FrameMode.Start(t, func(r *rig.Rig) { r.Config.HeaderTimeout = timeout })
		idle, slowHead, slowFrame := r.Peer(), r.Peer(), r.Peer()
		for _, peer := range []*testkit.Peer{idle, slowHead, slowFrame} {
			wantCrossing(t, peer)
		}
		rig.Write(t, slowHead.Conn, "G")
		rig.Write(t, slowFrame.Conn, callFrame[:10])
		idle.Quiet(timeout * 5 / 4)
		rig.WantEcho(t, idle)
		rig.WantClosed(t, slowHead.Conn)
		rig.WantClosed(t, slowFrame.Conn)
	})
}

func TestRule2IdleH2CConnectionTakesTLS(t *testing.T) {
	t.Parallel()
	r := rig.FrameMode.Start(t)
	peer := r.Peer()
	rig.WantEcho(t, peer)
	conn := tls.Client(peer.Conn, &tls.Config{RootCAs: r.CA.Pool, ServerName: "localhost"})
	seen := rig.DecodeSeen(t, rig.Exchange(t, conn, rig.RawGet("/")).Body)
	rig.WantEqual(t, "scheme", seen.Header.Get("X-Forwarded-Proto"), "https")
	rig.WantEOF(t, conn)
	r.WaitMetric(1, "crossings_repaired_total")
}

// Both requests are in one packet, so the HTTP/1 bytes are already in whatever
// buffer the frames were read into.
func TestRule2KeepsBytesReadWithTheLastFrame(t *testing.T) {
	t.Parallel()
	r := rig.FrameMode.Start(t)
	peer := r.Peer()
	rig.WantEcho(t, peer)
	const windowUpdate = "\x00\x00\x04\x08\x00\x00\x00\x00\x00\x00\x00\x00\x01"
	rig.WantEqual(t, "target", rig.DecodeSeen(t, rig.Exchange(t, peer.Conn, windowUpdate+rig.RawGet("/crossed")).Body).Target, "/crossed")
}

func TestRule2SecondPrefaceStartsNothing(t *testing.T) {
	t.Parallel()
	peer := rig.FrameMode.Start(t).Peer()
	rig.WantEcho(t, peer)
	rig.Write(t, peer.Conn, http2.ClientPreface)
	// Whether the answer is an HTTP/1 error or a GOAWAY, the connection ends.
	rest, _ := io.ReadAll(peer.Conn)
	if len(rest) > 3 && rest[0] == 0 && http2.FrameType(rest[3]) == http2.FrameSettings {
		t.Errorf("a second preface started HTTP/2 again: %q", rest)
	}
}

func TestRule3NothingFollowsTheLastStream(t *testing.T) {
	rig.Over(t, rig.RuleTopologies, func(t *testing.T, top rig.Topology) {
		r := top.Start(t)
		peer := r.Peer()
		// A byte after a stream's end would be taken for the start of the next
		// reply. A PING's ack shows the spot, since that is still answered.
		wantSilenceSince := func(call *testkit.Stream) {
			t.Helper()
			call.Wait()
			before := len(peer.Log)
			peer.Sync()
			rig.WantEqual(t, "frames after the end of the last stream", len(peer.Log)-before, 1)
		}
		for size := 0; size < 600*rig.KiB; size += 40 * rig.KiB {
			body := testkit.Message(rig.NoiseBytes(size))
			wantSilenceSince(peer.Do(testkit.CallFields(testkit.EchoMethod), body))
			wantSilenceSince(peer.Do(testkit.WebFields("POST", testkit.EchoPath), body))
		}
		peer.Quiet(rig.Moment)

		before := len(peer.Log)
		testkit.Check(t, peer.WriteSettings())
		peer.Until("the ack of SETTINGS", func() bool { return len(peer.Log) > before })
		rig.WantEqual(t, "answer", peer.Log[before].Type, http2.FrameSettings)
		testkit.Check(t, peer.WriteWindowUpdate(0, 0))
		peer.Until("the answer to a protocol error", func() bool { return peer.GoAway != nil })
	})
}

func TestRule3HeldCreditWaitsOutAWebRequest(t *testing.T) {
	rig.Over(t, rig.RuleTopologies, func(t *testing.T, top rig.Topology) {
		peer := top.Start(t).Peer()
		// Data for a call that has ended earns credit, which must come back in
		// some later call, or these would run out of it.
		for sent, window := 0, peer.ConnWindow(); sent <= window; {
			call := peer.Open(testkit.CallFields(testkit.FailMethod), false)
			rig.WantStatus(t, call, "5")
			size := call.Window()
			if size < 16*rig.KiB {
				t.Fatalf("the window has shrunk to %d", size)
			}
			sent += size
			before := peer.ConnWindow()
			call.Send(make([]byte, size), true)
			wantCrossing(t, peer)
			if rig.WantEcho(t, peer); peer.ConnWindow() > before {
				break
			}
		}
		wantCrossing(t, peer)
		peer.Quiet(rig.Moment)
	})
}

func TestRule3CancelledStreamIsSilentInAWebRequest(t *testing.T) {
	rig.Over(t, rig.RuleTopologies, func(t *testing.T, top rig.Topology) {
		r := top.Start(t)
		peer := r.Peer()
		for _, fields := range []testkit.Fields{testkit.CallFields(testkit.WatchMethod), testkit.WebFields("GET", testkit.WatchPath)} {
			for range 10 {
				peer.Open(fields, true).WaitHeaders().Cancel()
				wantCrossing(t, peer)
			}
		}
		r.WaitOpen(0)
		peer.Quiet(rig.Moment)
		rig.WantEcho(t, peer)
	})
}

func TestRule4LateResetStaysOutOfWebRequests(t *testing.T) {
	rig.Alone(t, rig.RuleTopologies, func(t *testing.T, top rig.Topology) {
		testkit.InBubble(t, func(t *testing.T) {
			const resetDelay = time.Second
			r := top.Start(t)
			chunks := r.Feed("/events", "text/event-stream")
			// Each connection has a call that the client never ends.
			begin := func(request string) (*testkit.Peer, rig.Wire) {
				peer := r.Peer()
				rig.WantStatus(t, peer.Open(testkit.CallFields(testkit.FailMethod), false), "5")
				return peer, rig.NewWire(peer.Conn).Send(request)
			}
			after, w := begin(rig.RawGet("/"))
			rig.DecodeSeen(t, w.Next(t).Body)
			inside, w := begin(rig.RawGet("/events"))
			got := w.Head(t)

			after.Quiet(resetDelay * 3 / 2)
			chunks <- "event"
			close(chunks)
			testkit.Check(t, got.ReadBody(w.Reader))
			rig.WantEqual(t, "events", got.Body, "event")
			rig.WantEqual(t, "bytes after the reply", w.Reader.Buffered(), 0)
			inside.Quiet(rig.Moment)
			rig.WantEcho(t, after)
			rig.WantEcho(t, inside)
		})
	})
}

func TestRule4NoResetAfterAFinishedReply(t *testing.T) {
	rig.OverInBubbles(t, rig.RuleTopologies, func(t *testing.T, top rig.Topology) {
		r := top.Start(t)
		r.Backend.HandleWeb("/upload", rig.RefuseUpload)
		peer := r.Peer()
		began := time.Now()
		var polite, lingering []*testkit.Stream
		for _, fields := range []testkit.Fields{testkit.CallFields(testkit.FailMethod), testkit.WebFields("POST", "/upload")} {
			polite = append(polite, peer.Open(fields, false).Send(rig.Hello, false).Wait().Send(nil, true))
			lingering = append(lingering, peer.Open(fields, false).Send(rig.Hello, false).Wait())
		}
		// Only an open stream shows that the connection is in no pool.
		peer.Open(testkit.CallFields(testkit.WatchMethod), true)
		for _, stream := range lingering {
			peer.Until("a reset", func() bool { return stream.Reset })
			rig.WantEqual(t, "reset code", stream.Code, http2.ErrCodeNo)
			if waited := time.Since(began); waited < time.Second {
				t.Errorf("reset after only %v", waited)
			}
		}
		peer.Sync()
		for _, stream := range polite {
			rig.WantEqual(t, "reset although the client ended its side", stream.Reset, false)
		}
	})
}

// The client's end is only held up, and nginx has pooled the connection.
func TestRule4ResetWaitsForTheNextCall(t *testing.T) {
	rig.OverInBubbles(t, rig.RuleTopologies, func(t *testing.T, top rig.Topology) {
		r := top.Start(t)
		pooled, calling := r.Peer(), r.Peer()
		late, endless := pooled.Open(testkit.CallFields(testkit.FailMethod), false), calling.Open(testkit.CallFields(testkit.FailMethod), false)
		rig.WantStatus(t, late, "5")
		rig.WantStatus(t, endless, "5")
		pooled.Quiet(3 * time.Second / 2)
		late.Send(nil, true)
		wantCrossing(t, pooled)

		calling.Until("the reset, with the next call", func() bool {
			if !endless.Reset {
				calling.Open(testkit.CallFields(testkit.EchoMethod), true)
			}
			return endless.Reset
		})
		rig.WantEqual(t, "reset code", endless.Code, http2.ErrCodeNo)
	})
}

// Such a client cannot have sent its end, and would wait for ever.
func TestRule4ResetFreesAClientWithNoWindow(t *testing.T) {
	t.Parallel()
	peer := rig.FrameMode.Start(t).Peer()
	call := peer.Open(testkit.CallFields(testkit.FailMethod), false)
	rig.WantStatus(t, call, "5")
	call.Send(make([]byte, call.Window()), false)
	peer.Until("a reset", func() bool { return call.Reset })
	rig.WantEqual(t, "reset code", call.Code, http2.ErrCodeNo)
}

func TestRule5LateFramesAreDiscardedInSilence(t *testing.T) {
	rig.Over(t, rig.RuleTopologies, func(t *testing.T, top rig.Topology) {
		r := top.Start(t)
		peer := r.Peer()
		late := func() {
			call := peer.Open(testkit.CallFields(testkit.FailMethod), false)
			rig.WantStatus(t, call, "5")
			before := len(peer.Log)
			testkit.Check(t, peer.WriteSettingsAck())
			testkit.Check(t, peer.WritePing(true, [8]byte{}))
			testkit.Check(t, peer.WriteWindowUpdate(call.ID, 1))
			if call.Window() < 16*rig.KiB {
				t.Fatalf("the window has shrunk to %d: discarded DATA earns no credit", call.Window())
			}
			call.Send(make([]byte, call.Window()), true)
			peer.Sync()
			rig.WantEqual(t, "frames in answer, the PING's ack included", len(peer.Log)-before, 1)
		}
		late()
		// Credit must come back, with a later stream, before the window runs out.
		before, window := len(peer.Log), peer.ConnWindow()
		for sent := 0; sent <= window; sent += 16 * rig.KiB {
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
	r := rig.FrameMode.Start(t)
	for _, method := range []string{testkit.WatchMethod, testkit.EchoMethod} {
		peer := r.Peer()
		call := peer.Open(testkit.CallFields(method), true).WaitHeaders()
		testkit.Check(t, peer.WriteData(call.ID, false, rig.Hello))
		peer.Until("an error", func() bool { return call.Reset || peer.GoAway != nil })
		if !call.Reset {
			call.Code = peer.GoAway.Code
		}
		rig.WantEqual(t, "error", call.Code, http2.ErrCodeStreamClosed)
	}
}

// A socket closed with unread bytes sends a reset, which costs nginx the reply.
func TestRule6HTTP1CloseReadsWhatTheClientStillSends(t *testing.T) {
	rig.Over(t, []rig.Topology{rig.FrameMode, rig.ClientTLS}, func(t *testing.T, top rig.Topology) {
		r := top.Start(t)
		r.Backend.HandleWeb("/upload", rig.RefuseUpload)
		conn := r.Dial(r.Main)
		rig.Write(t, conn, "POST /upload HTTP/1.1\r\nHost: app.test\r\nContent-Length: 100000000\r\n\r\n"+rig.Padding(64*rig.KiB))
		reader := bufio.NewReader(conn)
		got, err := rig.ReadAll(http.ReadResponse(reader, nil))
		testkit.Check(t, err)
		rig.WantEqual(t, "status", got.StatusCode, http.StatusRequestEntityTooLarge)
		rig.WantEOF(t, reader)
		// This is more than the kernel would buffer for a socket that nobody reads.
		_, err = io.Copy(conn, rig.Noise(12*rig.MiB))
		testkit.Check(t, err)
		testkit.Check(t, conn.Close())
		r.WaitMetric(0, "open_connections")
	})
}

func TestRule7GoAwayOnlyInsideAnOpenStream(t *testing.T) {
	rig.OverInBubbles(t, rig.RuleTopologies, func(t *testing.T, top rig.Topology) {
		r := top.Start(t)
		idle, busy := r.Peer(), r.Peer()
		rig.WantEcho(t, idle)
		call := busy.Open(testkit.CallFields(testkit.EchoMethod), false).Send(rig.Hello, false).WaitBody(len(rig.Hello))
		stopped := r.Shutdown(testkit.Context(t))

		busy.Until("GOAWAY", func() bool { return busy.GoAway != nil })
		rig.WantEqual(t, "GOAWAY's code", busy.GoAway.Code, http2.ErrCodeNo)
		// This call might have been on its way, so the GOAWAY must cover it too.
		crossing := busy.Do(testkit.CallFields(testkit.EchoMethod), rig.Hello)
		rig.WantStatus(t, crossing, "0")
		rig.WantEqual(t, "both calls are covered", busy.GoAway.LastStream >= crossing.ID, true)
		rig.WantStatus(t, call.Send(rig.Hello, true), "0")
		rig.WantEOF(t, busy.Conn)
		rig.WantEOF(t, idle.Conn)
		testkit.Check(t, errors.Join(busy.Conn.Close(), idle.Conn.Close()))
		testkit.Check(t, testkit.Receive(t, "Shutdown", stopped))
	})
}

func TestRule7NoGoAwayInOrAfterAWebRequest(t *testing.T) {
	rig.OverInBubbles(t, rig.RuleTopologies, func(t *testing.T, top rig.Topology) {
		r := top.Start(t)
		chunks := r.Feed("/events", "text/event-stream")
		idle, replying, uploading, calling := r.Peer(), r.Peer(), r.Peer(), r.Peer()
		for _, peer := range []*testkit.Peer{idle, replying, uploading, calling} {
			rig.WantEcho(t, peer)
			wantCrossing(t, peer)
		}
		r.WaitOpen(0)
		events := rig.NewWire(replying.Conn).Send(rig.RawGet("/events"))
		got := events.Head(t)
		upload := rig.NewWire(uploading.Conn).Send("POST /echo HTTP/1.1\r\nHost: app.test\r\nContent-Length: 5\r\n\r\nhe")
		call := calling.Open(testkit.CallFields(testkit.EchoMethod), false).Send(rig.Hello, false).WaitBody(len(rig.Hello))
		r.WaitOpen(3)
		stopped := r.Shutdown(testkit.Context(t))

		calling.Until("GOAWAY", func() bool { return calling.GoAway != nil })
		rig.WantEqual(t, "the call is covered", calling.GoAway.LastStream >= call.ID, true)
		rig.WantStatus(t, call.Send(rig.Hello, true), "0")

		time.Sleep(rig.Moment) // for the drain to reach the other connections
		chunks <- "event"
		close(chunks)
		testkit.Check(t, got.ReadBody(events.Reader))
		rig.WantEqual(t, "events", got.Body, "event")
		got = upload.Send("llo").Next(t)
		rig.WantEqual(t, "echo", got.Body, "hello")
		rig.WantEqual(t, "close announced in a reply that began in the drain", got.Closes(), true)

		for _, w := range []rig.Wire{events, upload, rig.NewWire(idle.Conn), rig.NewWire(calling.Conn)} {
			rig.WantEOF(t, w)
			_ = w.Close()
		}
		testkit.Check(t, testkit.Receive(t, "Shutdown", stopped))
	})
}

// The drain looks at connections from time to time, and would miss a short call.
func TestRule7GoAwayGoesInsideTheNextCall(t *testing.T) {
	testkit.InBubbleUnlessFull(t, func(t *testing.T) {
		r := rig.FrameMode.Start(t)
		chunks := r.Feed("/events", "text/event-stream")
		w := rig.NewWire(r.Peer().Conn).Send(rig.RawGet("/events") + callFrame)
		got := w.Head(t)
		stopped := r.Shutdown(testkit.Context(t))
		time.Sleep(rig.Moment) // for the drain to reach the connection
		close(chunks)
		testkit.Check(t, got.ReadBody(w.Reader))

		frames := testkit.NewPeer(t, w)
		frames.Until("the call's answer", func() bool { return hasFrame(frames.Log, http2.FrameHeaders) })
		rig.WantEqual(t, "GOAWAY came first", frames.GoAway != nil, true)
		testkit.Check(t, w.Close())
		testkit.Check(t, testkit.Receive(t, "Shutdown", stopped))
	})
}

func TestRule7ForcedEndWritesNoFrameInAWebRequest(t *testing.T) {
	rig.Over(t, rig.RuleTopologies, func(t *testing.T, top rig.Topology) {
		r := top.Start(t)
		peer := r.Peer()
		rig.WantEcho(t, peer)
		w := rig.NewWire(peer.Conn).Send(rig.RawGet(testkit.WatchPath))
		w.Head(t)
		ctx, cancel := context.WithTimeout(t.Context(), rig.Moment)
		defer cancel()
		r.Shutdown(ctx)
		w.WantEnd(t)
	})
}
