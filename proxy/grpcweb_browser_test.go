package proxy_test

import (
	"bytes"
	"encoding/base64"
	"slices"
	"strings"
	"testing"

	"github.com/splitproxy/splitproxy/internal/testkit"
)

const (
	pageOrigin = "https://page.test"
	webBinary  = "application/grpc-web+proto"
	webText    = "application/grpc-web-text"
)

// Without CORS headers a page sees only a network error, and never the cause.
func TestGRPCWebRefusalsAreReadableByThePage(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		setup   func(*rig) // before the start
		provoke func(*rig)
		body    string
		status  string
	}{
		"backend down":   {provoke: func(r *rig) { r.backend.Kill() }, status: "14"},
		"message size":   {setup: func(r *rig) { r.config.MaxMessageSize = 2 }, status: "8"},
		"TLS required":   {setup: func(r *rig) { r.config.RequireTLS = true }, status: "7"},
		"a cut message":  {body: string(hello[:7]), status: "13"},
		"too many calls": {setup: func(r *rig) { r.config.MaxCalls, r.config.MaxWebRequests = 1, 1 }, provoke: takeOneOfEach, status: "8"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := frameMode.start(t, translating(pageOrigin), func(r *rig) {
				if test.setup != nil {
					test.setup(r)
				}
			})
			if test.provoke != nil {
				test.provoke(r)
			}
			if test.body == "" {
				test.body = string(hello)
			}
			r.eachWebClient(func(t *testing.T, client webClient) {
				got := client.do("POST", testkit.EchoMethod, test.body, "Content-Type", webBinary, "Origin", pageOrigin)
				wantEqual(t, "status", webStatus(got.Header, []byte(got.body)), test.status)
				wantList(t, "allowed origin", got.Header.Values("Access-Control-Allow-Origin"), pageOrigin)
				wantList(t, "credentials", got.Header.Values("Access-Control-Allow-Credentials"), "true")
				wantText(t, strings.ToLower(strings.Join(got.Header.Values("Access-Control-Expose-Headers"), ",")), "grpc-status", "grpc-message")
				wantText(t, strings.ToLower(strings.Join(got.Header.Values("Vary"), ",")), "origin")

				got = client.do("POST", testkit.EchoMethod, test.body, "Content-Type", webBinary, "Origin", "https://other.test")
				wantList(t, "allowed origin for another page", got.Header.Values("Access-Control-Allow-Origin"))
			})
		})
	}
}

func takeOneOfEach(r *rig) {
	peer := r.peer()
	peer.Open(testkit.CallFields(testkit.WatchMethod), true).WaitHeaders()
	peer.Open(testkit.WebFields("GET", testkit.WatchPath), true).WaitHeaders()
}

// A browser makes no call unless its preflight succeeds, so it would never get
// to read the refusal.
func TestGRPCWebPreflightSucceedsAtTheLimit(t *testing.T) {
	t.Parallel()
	r := frameMode.start(t, translating(pageOrigin), func(r *rig) { r.config.MaxCalls, r.config.MaxWebRequests = 1, 1 })
	takeOneOfEach(r)
	r.eachWebClient(func(t *testing.T, client webClient) {
		got := client.do("OPTIONS", testkit.EchoMethod, "", "Origin", pageOrigin, "Access-Control-Request-Method", "POST", "Access-Control-Request-Headers", "x-grpc-web")
		wantEqual(t, "class of status", got.StatusCode/100, 2)
		wantEqual(t, "allowed origin", got.Header.Get("Access-Control-Allow-Origin"), pageOrigin)
	})
}

func TestGRPCWebAcceptChoosesText(t *testing.T) {
	over(t, bothModes, func(t *testing.T, top topology) {
		r := top.start(t, translating())
		r.eachWebClient(func(t *testing.T, client webClient) {
			encoded := base64.StdEncoding.EncodeToString(hello)
			for _, test := range []struct {
				contentType, body, accept string
				text                      bool
			}{
				{webBinary, string(hello), webText, true},
				{webBinary, string(hello), webText + "+proto", true},
				{webBinary, string(hello), "text/html, Application/GRPC-Web-Text;q=0.9", true},
				{webBinary, string(hello), "*/*", false},
				{webBinary, string(hello), webBinary, false},
				{webText, encoded, webText, true},
				{webText, encoded, "*/*", true},
			} {
				got := client.do("POST", testkit.EchoMethod, test.body, "Content-Type", test.contentType, "Accept", test.accept)
				body := []byte(got.body)
				if text := strings.HasPrefix(got.Header.Get("Content-Type"), webText); text != test.text {
					t.Errorf("%s that accepts %s got %s", test.contentType, test.accept, got.Header.Get("Content-Type"))
					continue
				} else if text {
					body = decodeText(t, got.body)
				}
				wantEqual(t, "echo", bytes.HasPrefix(body, hello), true)
				wantEqual(t, "status", webStatus(got.Header, body), "0")
			}
		})
	})
}

// Base64 changes the count of bytes, so a slip in the credit stalls a long body.
func TestGRPCWebTextOutlastsItsWindows(t *testing.T) {
	over(t, bothModes, func(t *testing.T, top topology) {
		r := top.start(t, translating())
		message := testkit.Message(noiseBytes(2*mib + 1))
		var body []byte
		for piece := range slices.Chunk(message, 1000) {
			body = base64.StdEncoding.AppendEncode(body, piece)
		}
		r.eachWebClient(func(t *testing.T, client webClient) {
			got := client.do("POST", testkit.EchoMethod, string(body), "Content-Type", webText)
			trailers, echoed := bytes.CutPrefix(decodeText(t, got.body), message)
			wantEqual(t, "echo", echoed, true)
			wantEqual(t, "status", webStatus(got.Header, trailers), "0")
		})
	})
}

func TestGRPCWebCarriesUTF8Metadata(t *testing.T) {
	over(t, bothModes, func(t *testing.T, top topology) {
		r := top.start(t, translating(), scriptedBackend)
		var backend *testkit.Peer
		reply := func() {
			if backend == nil {
				backend = r.backendPeer()
			}
			received := acceptCall(backend).Wait()
			wantFields(t, "the request", received.Headers, utf8Fields)
			received.SendHeaders(slices.Concat(replyFields, utf8Fields), false).Send(hello, false).SendHeaders(slices.Concat(okTrailers, utf8Fields), true)
		}
		check := func(got testkit.HTTP1) {
			for field := range slices.Chunk(utf8Fields, 2) {
				wantList(t, field[0], got.Values(field[0]), field[1])
				wantText(t, strings.ReplaceAll(got.Body, ": ", ":"), field[0]+":"+field[1]+"\r\n")
			}
		}
		s := r.peer().Open(testkit.WebFields("POST", "/test/Call", append([]string{"content-type", webBinary}, utf8Fields...)...), false).Send(hello, true)
		reply()
		check(asHTTP1(t, s))
		w := r.wire(r.web).send(webCall("/test/Call", fieldLines(utf8Fields)))
		reply()
		check(w.next(t))
	})
}

func webCall(method, lines string) string {
	return "POST " + method + " HTTP/1.1\r\nHost: app.test\r\nContent-Type: " + webBinary + "\r\n" + lines + "Content-Length: 10\r\n\r\n" + string(hello)
}

// One upper-case name or hop-by-hop field would make the call malformed.
func TestGRPCWebOverHTTP1BecomesLegalHTTP2(t *testing.T) {
	over(t, bothModes, func(t *testing.T, top topology) {
		r := top.start(t, translating(), scriptedBackend)
		w := r.wire(r.web).send(webCall("/test/Call", "X-MiXed: 1\r\nConnection: keep-alive, X-Hop\r\nX-Hop: 1\r\nKeep-Alive: 5\r\nTE: gzip\r\nProxy-Connection: close\r\n"))
		received := acceptCall(r.backendPeer()).Wait()
		wantFields(t, "the request", received.Headers, testkit.Fields{":authority", "app.test", "content-type", "application/grpc+proto", "te", "trailers", "x-mixed", "1"})
		for _, name := range []string{"host", "connection", "x-hop", "keep-alive", "proxy-connection"} {
			wantList(t, name, received.Headers.Values(name))
		}
		answer(received, received.Body)
		got := w.next(t)
		wantEqual(t, "status", webStatus(nil, []byte(got.Body)), "0")
		wantEqual(t, "status of the connection's next request", exchange(t, w, rawGet("/")).StatusCode, 200)
	})
}
