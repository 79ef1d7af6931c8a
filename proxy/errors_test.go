package proxy_test

import (
	"encoding/json"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"golang.org/x/net/http2"

	"github.com/splitproxy/splitproxy/internal/testkit"
	"github.com/splitproxy/splitproxy/proxy"
)

func unreachableBackendIsNamed(t *testing.T, top topology) {
	r := top.start(t)
	r.backend.Kill()
	wantCause := func(t *testing.T, message string) {
		t.Helper()
		wantText(t, message, "splitproxy: ", "backend")
		host, port, _ := net.SplitHostPort(r.backend.Addr)
		if strings.Contains(message, host) || strings.Contains(message, port) {
			t.Errorf("%q shows the backend's address", message)
		}
	}

	call := r.peer().Do(testkit.CallFields(testkit.EchoMethod), hello)
	wantStatus(t, call, "14")
	wantList(t, "frames", call.Frames, http2.FrameHeaders)
	wantEqual(t, "status", call.Headers.Get(":status"), "200")
	wantEqual(t, "content type", call.Headers.Get("content-type"), "application/grpc")
	wantCause(t, call.Headers.Get("grpc-message"))

	r.eachWebClient(func(t *testing.T, client webClient) {
		for _, contentType := range []string{"application/grpc-web+proto", "application/grpc-web-text"} {
			got := client.do("POST", testkit.EchoMethod, string(hello), "Content-Type", contentType)
			wantEqual(t, "status", got.StatusCode, http.StatusOK)
			wantEqual(t, "gRPC status", got.Header.Get("Grpc-Status"), "14")
			wantEqual(t, "content type", got.Header.Get("Content-Type"), contentType)
			wantCause(t, got.Header.Get("Grpc-Message"))
		}
		for _, header := range []string{"Accept", "Content-Type"} {
			got := client.do("POST", "/api", "{}", header, "application/json; charset=utf-8")
			wantEqual(t, "status", got.StatusCode, http.StatusServiceUnavailable)
			wantText(t, got.Header.Get("Content-Type"), "application/json")
			var object struct {
				Error, Message string
				Code           int
			}
			testkit.Check(t, json.Unmarshal([]byte(got.body), &object))
			wantEqual(t, "code", object.Code, 14)
			wantCause(t, object.Error)
			wantCause(t, object.Message)
		}
		got := client.do("GET", "/", "", "Accept", "text/html")
		wantEqual(t, "status", got.StatusCode, http.StatusServiceUnavailable)
		wantText(t, got.Header.Get("Content-Type"), "text/plain")
		wantCause(t, got.body)
	})
}

func proxyRecoversWithItsBackend(t *testing.T, top topology) {
	r := top.start(t)
	peer := r.peer()
	watch := peer.Open(testkit.CallFields(testkit.WatchMethod), true).WaitHeaders()
	wantEqual(t, "statuses", statuses(peer), "0 200")
	r.backend.Kill()
	wantStatus(t, watch, "14")
	for range 20 {
		wantEqual(t, "statuses", statuses(peer), "14 503")
	}
	r.backend.Restart()
	// Only a request that starts over a second later must succeed, however slow the machine.
	for promised := time.Now().Add(time.Second); ; time.Sleep(10 * time.Millisecond) {
		late := time.Now().After(promised)
		if got := statuses(peer); got == "0 200" {
			break
		} else if late {
			t.Fatalf("statuses are %s a second after the backend's return", got)
		}
	}
}

func TestReadyFollowsTheBackends(t *testing.T) {
	t.Parallel()
	grpcBackend := testkit.StartBackend(t, testkit.BackendOptions{})
	r := frameMode.start(t, func(r *rig) { r.config.GRPCBackend = grpcBackend.URL() })
	ctx := testkit.Context(t)
	for _, backend := range []*testkit.Backend{r.backend, grpcBackend} {
		testkit.Check(t, r.proxy.Ready(ctx))
		backend.Kill()
		if r.proxy.Ready(ctx) == nil {
			t.Error("ready while a backend is down")
		}
		backend.Restart()
	}
	testkit.Check(t, r.proxy.Ready(ctx))
}

func TestNewNamesWhatIsWrong(t *testing.T) {
	t.Parallel()
	for want, config := range map[string]proxy.Config{
		"want host:port":         {Backend: "ftp://app.test:21"},
		"gRPC backend":           {GRPCBackend: "no-port"},
		"no user, path or query": {Backend: "http://app.test/sub"},
		"MaxCalls":               {MaxCalls: -1},
		"HeaderTimeout":          {HeaderTimeout: -time.Second},
	} {
		p, err := proxy.New(config)
		if err == nil {
			t.Errorf("New accepted what should give %q", want)
			testkit.Check(t, p.Shutdown(testkit.Context(t)))
			continue
		}
		wantText(t, err.Error(), want)
	}
}
