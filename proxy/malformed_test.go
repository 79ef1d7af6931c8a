package proxy_test

import (
	"net/http"
	"strings"
	"testing"

	"golang.org/x/net/http2"

	"github.com/splitproxy/splitproxy/internal/testkit"
)

// hidden is a request that travels inside another, and must never be run.
var hidden = rawGet("/hidden")

func (r *rig) forbidHidden() {
	r.backend.HandleWeb("/hidden", func(http.ResponseWriter, *http.Request) { r.t.Error("the backend ran a hidden request") })
}

func TestHTTP1FramingHidesNoRequest(t *testing.T) {
	t.Parallel()
	r := frameMode.start(t)
	r.forbidHidden()
	// By Content-Length the hidden request is a second one; by chunks it is body.
	const chunked = "28\r\nGET /hidden HTTP/1.1\r\nHost: app.test\r\n\r\n\r\n0\r\n\r\n"
	for _, port := range []string{r.main, r.web} {
		for _, framing := range []string{
			"Content-Length: 4\r\nTransfer-Encoding: chunked",
			"Transfer-Encoding: chunked\r\nContent-Length: 4",
			"Content-Length: 4\r\nContent-Length: 51",
			"Content-Length: +4",
			"Content-Length: 4\r\nTransfer-Encoding: chunked, identity",
			"Content-Length: 4\r\nTransfer-Encoding : chunked",
			"Content-Length: 51\r\nConnection: Content-Length",
			"Transfer-Encoding: chunked\r\nConnection: Transfer-Encoding",
		} {
			got := exchange(t, r.dial(port), "POST / HTTP/1.1\r\nHost: app.test\r\n"+framing+"\r\n\r\n"+chunked)
			if got.StatusCode == http.StatusOK {
				wantText(t, decodeSeen(t, got.body).Body, hidden)
			}
		}
	}
	r.wantServing()
}

// malformed are changes that make any HTTP/2 request unfit to forward.
var malformed = map[string][2]string{
	"CRLF in a value":     {"x-a", "1\r\n\r\n" + hidden},
	"LF in a value":       {"x-a", "1\nx-b: 2"},
	"CR in a value":       {"x-a", "1\rx-b: 2"},
	"NUL in a value":      {"x-a", "1\x00"},
	"CRLF in a name":      {"x-a: 1\r\nx-b", "2"},
	"upper-case name":     {"X-A", "1"},
	"empty name":          {"", "1"},
	"CRLF in the path":    {":path", "/ HTTP/1.1\r\nHost: a\r\n\r\nGET /hidden"},
	"empty path":          {":path", ""},
	"CRLF in authority":   {":authority", "a\r\n\r\n" + hidden},
	"late pseudo-header":  {":status", "200"},
	"transfer-encoding":   {"transfer-encoding", "chunked"},
	"connection":          {"connection", "close"},
	"te":                  {"te", "gzip"},
	"short content":       {"content-length", "1000"},
	"long content":        {"content-length", "0"},
	"content of no count": {"content-length", "0, 40"},
}

func TestMalformedWebStreamsHideNoRequest(t *testing.T) {
	t.Parallel()
	r := frameMode.start(t)
	r.forbidHidden()
	peer := r.peer()
	wantRefused := func(name string, field [2]string) {
		stream := peer.Do(testkit.WebFields("POST", "/").With(field[0], field[1]), []byte(hidden))
		if !stream.Reset && stream.Headers.Get(":status") < "400" {
			t.Errorf("%s: got status %s and %s", name, stream.Headers.Get(":status"), stream.Body)
		}
	}
	for name, field := range malformed {
		wantRefused(name, field)
	}
	wantRefused("space in the method", [2]string{":method", "GET /hidden HTTP/1.1"})
	wantRefused("space in the path", [2]string{":path", "/hidden HTTP/1.1"})
	wantRefused("space in the query", [2]string{":path", "/hidden? HTTP/1.1"})
	wantRefused("upgrade", [2]string{"upgrade", "websocket"})

	// A body is a body, whatever the method, and with no length announced.
	wantEqual(t, "body of a GET", decodeSeen(t, string(peer.Do(testkit.WebFields("GET", "/"), []byte(hidden)).Body)).Body, hidden)
	wantEcho(t, peer)
}

func TestOneClientCannotCloseASharedBackendConnection(t *testing.T) {
	over(t, bothModes, func(t *testing.T, top topology) {
		r := top.start(t)
		bystander := r.peer().Open(testkit.CallFields(testkit.EchoMethod), false).Send(hello, false).WaitBody(len(hello))
		fields := testkit.CallFields(testkit.EchoMethod)
		peer := r.peer()
		for name, field := range malformed {
			t.Log(name)
			wantFailure(t, peer.Do(fields.With(field[0], field[1]), hello))
		}

		// The proxy may forward these or not. Each has a connection to lose.
		for name, abuse := range map[string]func(*testkit.Peer, *testkit.Stream){
			"request trailers": func(_ *testkit.Peer, call *testkit.Stream) { call.SendHeaders(testkit.Fields{"x-a", "1"}, true) },
			"second headers":   func(_ *testkit.Peer, call *testkit.Stream) { call.SendHeaders(fields, false) },
			"bad message flag": func(_ *testkit.Peer, call *testkit.Stream) { call.Send([]byte("\xff\xff\xff\xff\xff"), true) },
			"bad HPACK": func(peer *testkit.Peer, _ *testkit.Stream) {
				peer.NextStream().SendBlock([]byte("\xff\xff\xff\x7f"), true)
			},
			"window overflow": func(peer *testkit.Peer, call *testkit.Stream) { _ = peer.WriteWindowUpdate(call.ID, 1<<31-1) },
			"oversized frame": func(peer *testkit.Peer, call *testkit.Stream) {
				_ = peer.WriteData(call.ID, false, make([]byte, 20*kib))
			},
			"odd reset": func(peer *testkit.Peer, call *testkit.Stream) { _ = peer.WriteRSTStream(call.ID, 0xdead) },
			"GOAWAY":    func(peer *testkit.Peer, _ *testkit.Stream) { _ = peer.WriteGoAway(0, http2.ErrCodeProtocol, nil) },
			"half a frame": func(peer *testkit.Peer, _ *testkit.Stream) {
				write(t, peer.Conn, "\x00\x10\x00\x00\x00\x00\x00\x00\x01half")
			},
			"GET": func(peer *testkit.Peer, _ *testkit.Stream) { peer.Do(fields.With(":method", "GET"), nil) },
			"extended CONNECT": func(peer *testkit.Peer, _ *testkit.Stream) {
				peer.Do(connectFields("/", "content-type", "application/grpc"), nil)
			},
			"bad timeout":      func(peer *testkit.Peer, _ *testkit.Stream) { peer.Do(fields.With("grpc-timeout", "soon"), nil) },
			"bad binary field": func(peer *testkit.Peer, _ *testkit.Stream) { peer.Do(fields.With("x-bin", "*"), nil) },
			"the largest field": func(peer *testkit.Peer, _ *testkit.Stream) {
				peer.Do(fields.With("x-a", strings.Repeat("~", 255*kib)), nil)
			},
		} {
			t.Log(name)
			peer := r.peer()
			abuse(peer, peer.Open(fields, false).Send(hello, false).WaitBody(len(hello)))
			testkit.Check(t, peer.Conn.(interface{ CloseWrite() error }).CloseWrite())
			_ = peer.UntilClosed()
		}
		r.waitOpen(1)
		wantStatus(t, bystander.Send(hello, true), "0")
		wantEqual(t, "backend connections", r.backend.Counts().Connections, 1)
	})
}

// A backend may close a connection that brings it more than it said it takes.
func TestBackendsHeaderLimitIsRespected(t *testing.T) {
	t.Parallel()
	r := frameMode.start(t, scriptedBackend)
	peer := r.peer()
	bystander := peer.Open(testkit.CallFields("/test/Call"), true)
	backend := r.backendPeer(http2.Setting{ID: http2.SettingMaxHeaderListSize, Val: 8 * kib})
	received := acceptCall(backend)
	backend.Sync()
	wantStatus(t, peer.Open(testkit.CallFields("/test/Call", "x-large", padding(100*kib)), true), "8")
	answer(received, hello)
	wantStatus(t, bystander, "0")
}

func TestHandoverNeedsAnIdleConnectionAndAFrameBoundary(t *testing.T) {
	over(t, []topology{frameMode, clientTLS}, func(t *testing.T, top topology) {
		r := top.start(t)
		r.forbidHidden()

		// Each frame's header arrives alone, so its payload starts a read.
		idle := r.peer()
		for _, header := range []string{"\x00\x00\x28\xf0\x00\x00\x00\x00\x00", "\x00\x00\x28\x00\x01\x00\x00\x00\x01"} {
			if header[3] == byte(http2.FrameData) {
				wantStatus(t, idle.Open(testkit.CallFields(testkit.FailMethod), false), "5")
			}
			write(t, idle.Conn, header)
			idle.Quiet(moment / 4)
			write(t, idle.Conn, hidden)
		}
		wantEcho(t, idle)

		for _, occupy := range []func(*testkit.Peer){
			func(peer *testkit.Peer) { peer.Open(testkit.CallFields(testkit.WatchMethod), true).WaitHeaders() },
			func(peer *testkit.Peer) { peer.Open(testkit.WebFields("GET", testkit.WatchPath), true).WaitHeaders() },
			beginBlock,
		} {
			peer := r.peer()
			occupy(peer)
			write(t, peer.Conn, hidden)
			if rest := wantClosed(t, peer.Conn); strings.Contains(rest, "HTTP/1.1") {
				t.Errorf("a busy connection answered %q", rest)
			}
		}
		wantEqual(t, "crossings", r.metric("crossings_repaired_total"), 0)
	})
}
