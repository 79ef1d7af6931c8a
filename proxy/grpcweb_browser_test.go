package proxy_test

import (
	"bytes"
	"encoding/base64"
	"slices"
	"testing"

	"github.com/splitproxy/splitproxy/internal/testkit"
)

const (
	webBinary = "application/grpc-web+proto"
	webText   = "application/grpc-web-text"
)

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
