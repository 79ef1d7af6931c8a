package proxy_test

import (
	"net/http"
	"testing"

	"github.com/splitproxy/splitproxy/internal/testkit"
)

func redirecting(r *rig) { r.config.RedirectToTLS = true }

func TestPlaintextIsRedirectedOrRefused(t *testing.T) {
	over(t, bothModes, func(t *testing.T, top topology) {
		r := top.start(t, redirecting, translating())
		r.eachWebClient(func(t *testing.T, client webClient) {
			const target = "/a%2Fb//c?next=%2F"
			for _, contentType := range []string{"text/plain", webBinary} {
				got := client.do("POST", target, string(hello), "Content-Type", contentType, "X-Forwarded-Proto", "https")
				wantEqual(t, "status", got.StatusCode, http.StatusTemporaryRedirect)
				wantEqual(t, "location", got.Header.Get("Location"), "https"+client.url[len("http"):]+target)
			}
		})
		got := exchange(t, r.dial(r.web), rawGet(testkit.SocketPath, "Connection: Upgrade", "Upgrade: websocket"))
		wantEqual(t, "location of a WebSocket", got.Header.Get("Location"), "https://app.test"+testkit.SocketPath)

		for _, request := range []string{"GET / HTTP/1.0\r\n\r\n", "OPTIONS * HTTP/1.1\r\nHost: app.test\r\n\r\n"} {
			got := exchange(t, r.dial(r.web), request)
			wantEqual(t, "status with no URL", got.StatusCode, http.StatusForbidden)
			wantText(t, got.body, "SPLITPROXY_TLS_REDIRECT")
		}
		call := r.peer().Do(testkit.CallFields(testkit.EchoMethod), hello)
		wantStatus(t, call, "7")
		wantText(t, call.Final().Get("grpc-message"), "SPLITPROXY_TLS_REDIRECT")
		wantEqual(t, "connections to the backend", r.backend.Counts().Connections, 0)
		r.waitMetric(7, "requests_total", "result=307")
	})
}

func TestTLSIsNotRedirected(t *testing.T) {
	t.Parallel()
	r := clientTLS.start(t, redirecting)
	r.wantServing()
	wantEqual(t, "status", exchange(t, r.dial(r.web), rawGet("/")).StatusCode, http.StatusOK)
}
