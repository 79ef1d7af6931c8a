package proxy_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/splitproxy/splitproxy/internal/testkit"
)

// gRPC allows only ASCII in these, but browsers and ingresses add what they like.
var utf8Fields = testkit.Fields{"x-city", "Zürich", "cookie", "name=José; 都市=東京", "x-latin", "Z\xfcrich", "x-tab", "a\tb", "x-odd!#$%&'*+^`|~", "1"}

func wantFields(t *testing.T, what string, got, want testkit.Fields) {
	t.Helper()
	for field := range slices.Chunk(want, 2) {
		wantList(t, field[0]+" in "+what, got.Values(field[0]), field[1])
	}
}

func utf8MetadataArrives(t *testing.T, top topology) {
	r := top.start(t, scriptedBackend)
	call := r.peer().Open(testkit.CallFields("/test/Call", utf8Fields...), true)
	received := acceptCall(r.backendPeer())
	received.SendHeaders(slices.Concat(replyFields, utf8Fields), false).Send(hello, false).SendHeaders(slices.Concat(okTrailers, utf8Fields), true)
	wantStatus(t, call, "0")
	wantFields(t, "the request", received.Headers, utf8Fields)
	wantFields(t, "the headers", call.Headers, utf8Fields)
	wantFields(t, "the trailers", call.Trailers, utf8Fields)
}

// ingress-nginx sends this with upstream-keepalive-connections: "0".
func connectionCloseIsNotSilent(t *testing.T, top topology) {
	r := top.start(t)
	peer := r.peer()
	const calls = 3
	failed := 0
	for range calls {
		if peer.Do(testkit.CallFields(testkit.EchoMethod, "connection", "close"), hello).Final().Get("grpc-status") != "0" {
			failed++
		}
	}
	testkit.Eventually(t, "the calls to be counted", func() bool { return r.metric("requests_total")+r.metric("refusals_total") >= calls })
	if failed > 0 {
		testkit.Eventually(t, "a cure", func() bool { return r.logs.FilterFieldKey("cure").Len() > 0 })
		lines := r.logLines("cure:")
		wantEqual(t, "lines with a cure", len(lines), 1)
		wantText(t, strings.ToLower(lines[0]), "connection", "keepalive")
	}
	wantEcho(t, peer)
}

// The mapping is that of gRPC's http-grpc-status-mapping.md.
func httpStatusIsCountedAsGRPCMapsIt(t *testing.T, top topology) {
	r := top.start(t, scriptedBackend)
	peer := r.peer()
	var backend *testkit.Peer
	counts := map[string]int{}
	for status, result := range map[int]string{
		400: "Internal", 401: "Unauthenticated", 403: "PermissionDenied", 404: "Unimplemented",
		429: "Unavailable", 502: "Unavailable", 503: "Unavailable", 504: "Unavailable", 500: "Unknown",
	} {
		for _, body := range []string{"", "<html>"} {
			call := peer.Open(testkit.CallFields("/test/Call"), true)
			if backend == nil {
				backend = r.backendPeer()
			}
			received := acceptCall(backend).SendHeaders(testkit.Fields{":status", fmt.Sprint(status), "content-type", "text/html"}, body == "")
			if body != "" {
				received.Send([]byte(body), true)
			}
			call.Wait()
			counts[result]++
			r.waitMetric(counts[result], "requests_total", "protocol=grpc", "result="+result)
		}
	}
}
