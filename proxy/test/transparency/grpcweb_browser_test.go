package transparency_test

import (
	"bytes"
	"encoding/base64"
	"slices"
	"strings"
	"testing"

	"github.com/splitproxy/splitproxy/internal/testkit"
	"github.com/splitproxy/splitproxy/internal/testkit/rig"
)

// Without CORS headers a page sees only a network error, and never the cause.
func TestGRPCWebRefusalsAreReadableByThePage(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		setup   func(*rig.Rig) // before the start
		provoke func(*rig.Rig)
		body    string
		status  string
	}{
		"backend down":   {provoke: func(r *rig.Rig) { r.Backend.Kill() }, status: "14"},
		"message size":   {setup: func(r *rig.Rig) { r.Config.MaxMessageSize = 2 }, status: "8"},
		"TLS required":   {setup: func(r *rig.Rig) { r.Config.RequireTLS = true }, status: "7"},
		"a cut message":  {body: string(rig.Hello[:7]), status: "13"},
		"too many calls": {setup: func(r *rig.Rig) { r.Config.MaxCalls, r.Config.MaxWebRequests = 1, 1 }, provoke: takeOneOfEach, status: "8"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := rig.FrameMode.Start(t, rig.Translating(rig.PageOrigin), func(r *rig.Rig) {
				if test.setup != nil {
					test.setup(r)
				}
			})
			if test.provoke != nil {
				test.provoke(r)
			}
			if test.body == "" {
				test.body = string(rig.Hello)
			}
			r.EachWebClient(func(t *testing.T, client rig.WebClient) {
				got := client.Do("POST", testkit.EchoMethod, test.body, "Content-Type", rig.WebBinary, "Origin", rig.PageOrigin)
				rig.WantEqual(t, "status", webStatus(got.Header, []byte(got.Body)), test.status)
				rig.WantList(t, "allowed origin", got.Header.Values("Access-Control-Allow-Origin"), rig.PageOrigin)
				rig.WantList(t, "credentials", got.Header.Values("Access-Control-Allow-Credentials"), "true")
				rig.WantText(t, strings.ToLower(strings.Join(got.Header.Values("Access-Control-Expose-Headers"), ",")), "grpc-status", "grpc-message")
				rig.WantText(t, strings.ToLower(strings.Join(got.Header.Values("Vary"), ",")), "origin")

				got = client.Do("POST", testkit.EchoMethod, test.body, "Content-Type", rig.WebBinary, "Origin", "https://other.test")
				rig.WantList(t, "allowed origin for another page", got.Header.Values("Access-Control-Allow-Origin"))
			})
		})
	}
}

func takeOneOfEach(r *rig.Rig) {
	peer := r.Peer()
	peer.Open(testkit.CallFields(testkit.WatchMethod), true).WaitHeaders()
	peer.Open(testkit.WebFields("GET", testkit.WatchPath), true).WaitHeaders()
}

// A browser makes no call unless its preflight succeeds, so it would never get
// to read the refusal.
func TestGRPCWebPreflightSucceedsAtTheLimit(t *testing.T) {
	t.Parallel()
	r := rig.FrameMode.Start(t, rig.Translating(rig.PageOrigin), func(r *rig.Rig) { r.Config.MaxCalls, r.Config.MaxWebRequests = 1, 1 })
	takeOneOfEach(r)
	r.EachWebClient(func(t *testing.T, client rig.WebClient) {
		got := client.Do("OPTIONS", testkit.EchoMethod, "", "Origin", rig.PageOrigin, "Access-Control-Request-Method", "POST", "Access-Control-Request-Headers", "x-grpc-web")
		rig.WantEqual(t, "class of status", got.StatusCode/100, 2)
		rig.WantEqual(t, "allowed origin", got.Header.Get("Access-Control-Allow-Origin"), rig.PageOrigin)
	})
}

func TestGRPCWebAcceptChoosesText(t *testing.T) {
	rig.Over(t, rig.BothModes, func(t *testing.T, top rig.Topology) {
		r := top.Start(t, rig.Translating())
		r.EachWebClient(func(t *testing.T, client rig.WebClient) {
			encoded := base64.StdEncoding.EncodeToString(rig.Hello)
			for _, test := range []struct {
				contentType, body, accept string
				text                      bool
			}{
				{rig.WebBinary, string(rig.Hello), rig.WebText, true},
				{rig.WebBinary, string(rig.Hello), rig.WebText + "+proto", true},
				{rig.WebBinary, string(rig.Hello), "text/html, Application/GRPC-Web-Text;q=0.9", true},
				{rig.WebBinary, string(rig.Hello), "*/*", false},
				{rig.WebBinary, string(rig.Hello), rig.WebBinary, false},
				{rig.WebText, encoded, rig.WebText, true},
				{rig.WebText, encoded, "*/*", true},
			} {
				got := client.Do("POST", testkit.EchoMethod, test.body, "Content-Type", test.contentType, "Accept", test.accept)
				body := []byte(got.Body)
				if text := strings.HasPrefix(got.Header.Get("Content-Type"), rig.WebText); text != test.text {
					t.Errorf("%s that accepts %s got %s", test.contentType, test.accept, got.Header.Get("Content-Type"))
					continue
				} else if text {
					body = decodeText(t, got.Body)
				}
				rig.WantEqual(t, "echo", bytes.HasPrefix(body, rig.Hello), true)
				rig.WantEqual(t, "status", webStatus(got.Header, body), "0")
			}
		})
	})
}

// Base64 changes the count of bytes, so a slip in the credit stalls a long body.
func TestGRPCWebTextOutlastsItsWindows(t *testing.T) {
	rig.Over(t, rig.BothModes, func(t *testing.T, top rig.Topology) {
		r := top.Start(t, rig.Translating())
		size := testkit.Sized(512*rig.KiB, 2*rig.MiB)
		if top.Message { // base64 is undone before the modes part
			size = testkit.Sized(size/2, size)
		}
		message := testkit.Message(rig.NoiseBytes(size + 1))
		var body []byte
		for piece := range slices.Chunk(message, 1000) {
			body = base64.StdEncoding.AppendEncode(body, piece)
		}
		r.EachWebClient(func(t *testing.T, client rig.WebClient) {
			got := client.Do("POST", testkit.EchoMethod, string(body), "Content-Type", rig.WebText)
			trailers, echoed := bytes.CutPrefix(decodeText(t, got.Body), message)
			rig.WantEqual(t, "echo", echoed, true)
			rig.WantEqual(t, "status", webStatus(got.Header, trailers), "0")
		})
	})
}

func TestGRPCWebCarriesUTF8Metadata(t *testing.T) {
	rig.Over(t, rig.BothModes, func(t *testing.T, top rig.Topology) {
		r := top.Start(t, rig.Translating(), rig.ScriptedBackend)
		var backend *testkit.Peer
		reply := func() {
			if backend == nil {
				backend = r.BackendPeer()
			}
			received := rig.AcceptCall(backend).Wait()
			wantFields(t, "the request", received.Headers, utf8Fields)
			received.SendHeaders(slices.Concat(rig.ReplyFields, utf8Fields), false).Send(rig.Hello, false).SendHeaders(slices.Concat(rig.OKTrailers, utf8Fields), true)
		}
		check := func(got testkit.HTTP1) {
			for field := range slices.Chunk(utf8Fields, 2) {
				rig.WantList(t, field[0], got.Values(field[0]), field[1])
				rig.WantText(t, strings.ReplaceAll(got.Body, ": ", ":"), field[0]+":"+field[1]+"\r\n")
			}
		}
		s := r.Peer().Open(testkit.WebFields("POST", "/test/Call", append([]string{"content-type", rig.WebBinary}, utf8Fields...)...), false).Send(rig.Hello, true)
		reply()
		check(rig.AsHTTP1(t, s))
		w := r.Wire(r.Web).Send(webCall("/test/Call", rig.FieldLines(utf8Fields)))
		reply()
		check(w.Next(t))
	})
}

func webCall(method, lines string) string {
	return "POST " + method + " HTTP/1.1\r\nHost: app.test\r\nContent-Type: " + rig.WebBinary + "\r\n" + lines + "Content-Length: 10\r\n\r\n" + string(rig.Hello)
}

// One upper-case name or hop-by-hop field would make the call malformed.
func TestGRPCWebOverHTTP1BecomesLegalHTTP2(t *testing.T) {
	rig.Over(t, rig.BothModes, func(t *testing.T, top rig.Topology) {
		r := top.Start(t, rig.Translating(), rig.ScriptedBackend)
		w := r.Wire(r.Web).Send(webCall("/test/Call", "X-MiXed: 1\r\nConnection: keep-alive, X-Hop\r\nX-Hop: 1\r\nKeep-Alive: 5\r\nTE: gzip\r\nProxy-Connection: close\r\n"))
		received := rig.AcceptCall(r.BackendPeer()).Wait()
		wantFields(t, "the request", received.Headers, testkit.Fields{":authority", "app.test", "content-type", "application/grpc+proto", "te", "trailers", "x-mixed", "1"})
		for _, name := range []string{"host", "connection", "x-hop", "keep-alive", "proxy-connection"} {
			rig.WantList(t, name, received.Headers.Values(name))
		}
		rig.Answer(received, received.Body)
		got := w.Next(t)
		rig.WantEqual(t, "status", webStatus(nil, []byte(got.Body)), "0")
		rig.WantEqual(t, "status of the connection's next request", rig.Exchange(t, w, rig.RawGet("/")).StatusCode, 200)
	})
}
