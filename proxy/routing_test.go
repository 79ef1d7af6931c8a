package proxy_test

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.uber.org/zap"
	"golang.org/x/net/http2"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/splitproxy/splitproxy/internal/testkit"
)

// The backend fails a request on a connection of the other protocol, so success
// shows that none was shared.
func webAndCallsInterleave(t *testing.T, top topology) {
	for first := range 2 {
		r := top.start(t)
		for _, port := range []string{r.main, r.web} {
			peer := testkit.ClientPeer(t, r.dial(port, "h2"))
			var calls, posts []*testkit.Stream
			for i := range 10 {
				if i%2 == first {
					calls = append(calls, peer.Open(testkit.CallFields(testkit.EchoMethod), false))
				} else {
					posts = append(posts, peer.Open(testkit.WebFields("POST", "/form"), false))
				}
			}
			for i, call := range calls {
				seen := decodeSeen(t, string(posts[i].Send([]byte("a=1"), true).Wait().Body))
				wantEqual(t, "web request", seen.Proto+" "+seen.Body, "HTTP/1.1 a=1")
				wantStatus(t, call.Send(hello, true), "0")
				wantEqual(t, "echo", string(call.Body), string(hello))
			}
		}
	}
}

func contentTypeChoosesThePath(t *testing.T, top topology) {
	r := top.start(t)
	peer := r.peer()
	fields := testkit.CallFields(testkit.EchoMethod)
	for _, suffix := range []string{"", "+proto", "+json", ";charset=utf-8"} {
		wantStatus(t, peer.Do(fields.With("content-type", "application/grpc"+suffix), hello), "0")
	}
	// grpc-go refuses this spelling, but it is gRPC's to refuse.
	peer.Do(fields.With("content-type", "Application/GRPC"), hello)
	wantEqual(t, "calls that took the web path", r.backend.Counts().Requests, 0)

	for _, suffix := range []string{"-web", "-web+proto", "-web-text", "foo"} {
		seen := decodeSeen(t, string(peer.Do(fields.With("content-type", "application/grpc"+suffix), hello).Body))
		wantEqual(t, "content type", seen.Header.Get("Content-Type"), "application/grpc"+suffix)
	}
	seen := decodeSeen(t, string(peer.Do(testkit.WebFields("POST", testkit.EchoMethod), hello).Body))
	wantList(t, "content type", seen.Header.Values("Content-Type"))
}

func coldPoolTakesAnySubtype(t *testing.T, top topology) {
	for _, first := range []string{"application/grpc+proto", "application/grpc+json"} {
		r := top.start(t)
		r.backend.HandleGRPC("/test/Type", func(stream grpc.ServerStream) error {
			return stream.SendMsg([]byte(metadata.ValueFromIncomingContext(stream.Context(), "content-type")[0]))
		})
		peer := r.peer()
		types := []string{first, "application/grpc", first, "application/grpc"}
		var calls []*testkit.Stream
		for _, contentType := range types {
			calls = append(calls, peer.Open(testkit.CallFields("/test/Type").With("content-type", contentType), true))
		}
		for i, call := range calls {
			wantStatus(t, call, "0")
			wantEqual(t, "content type at the backend", string(call.Body[5:]), types[i])
			wantEqual(t, "content type of the reply", call.Headers.Get("content-type"), types[i])
		}
		wantEqual(t, "calls run", r.backend.Counts().Calls, len(calls))
	}
}

func TestPrimingCallCarriesNothingOfTheClient(t *testing.T) {
	over(t, bothModes, func(t *testing.T, top topology) {
		r := top.start(t, scriptedBackend)
		fields := testkit.CallFields("/test/Call", "authorization", "Bearer s3cret", "cookie", "s3cret")
		r.peer().Open(fields.With("content-type", "application/grpc+json"), true)
		prime := r.backendPeer().Accept().Headers
		wantEqual(t, "first call", prime.Get(":path")+" "+prime.Get("content-type"), primeMethod+" application/grpc")
		if strings.Contains(strings.Join(prime, " "), "s3cret") {
			t.Errorf("the priming call has the client's credentials: %q", prime)
		}
	})
}

func callOverHTTP1NamesTheCure(t *testing.T, top topology) {
	r := top.start(t)
	for _, port := range []string{r.main, r.web} {
		got := r.webClient(t, port, nil).do("POST", testkit.EchoMethod, string(hello), "Content-Type", "application/grpc")
		wantEqual(t, "status", got.StatusCode, http.StatusHTTPVersionNotSupported)
		wantEqual(t, "gRPC status", got.Header.Get("Grpc-Status"), "14")
		wantText(t, got.Header.Get("Grpc-Message"), "splitproxy: ", "HTTP/2")
		wantText(t, got.body, "splitproxy: ", "HTTP/2", "backend-protocol")
	}
	wantEqual(t, "requests at the backend", r.backend.Counts().Requests, 0)
}

func prefaceGetsSettingsAtOnce(t *testing.T, top topology) {
	r := top.start(t)
	for _, port := range []string{r.main, r.web} {
		peer := testkit.NewPeer(t, r.dial(port, "h2"))
		peer.Mute = true
		write(t, peer.Conn, http2.ClientPreface)
		peer.Until("SETTINGS", func() bool { return peer.Settings != nil })
		wantEqual(t, "first frame", peer.Log[0].Type, http2.FrameSettings)
	}
}

func backendSettingsMayComeLateAndTwice(t *testing.T, top topology) {
	r := top.start(t, scriptedBackend)
	call := r.peer().Open(testkit.CallFields("/test/Call"), false).Send(hello, true)
	backend := testkit.BackendPeer(t, r.scripted)
	backend.Mute = true
	received := backend.Accept()
	testkit.Check(t, backend.WriteSettings())
	testkit.Check(t, backend.WriteSettingsAck())
	testkit.Check(t, backend.WriteSettings(http2.Setting{ID: http2.SettingMaxFrameSize, Val: 16 * kib}))
	answer(received, received.Wait().Body)
	wantStatus(t, call, "0")
	wantEqual(t, "echo", string(call.Body), string(hello))
}

func silentConnectionCostsNothing(t *testing.T, top topology) {
	r := top.start(t, func(r *rig) { r.config.HeaderTimeout = time.Hour })
	for _, port := range []string{r.main, r.web} {
		dialTCP(t, port)
		testkit.Check(t, dialTCP(t, port).Close())
		abrupt := dialTCP(t, port)
		testkit.Check(t, abrupt.SetLinger(0))
		testkit.Check(t, abrupt.Close())
	}
	r.wantServing()
	testkit.Check(t, r.proxy.Shutdown(testkit.Context(t)))
	for _, entry := range r.logged() {
		if entry.Level > zap.InfoLevel {
			t.Errorf("the log has %s %q", entry.Level, entry.Message)
		}
	}
}

func callsMayHaveTheirOwnBackend(t *testing.T, top topology) {
	var grpcBackend *testkit.Backend
	r := top.start(t, func(r *rig) {
		grpcBackend = testkit.StartBackend(t, r.backendOptions)
		r.config.GRPCBackend = grpcBackend.URL()
	})
	r.wantServing()
	web, calls := r.backend.Counts(), grpcBackend.Counts()
	wantList(t, "requests and calls at each backend", []int{web.Requests, web.Calls, calls.Requests, calls.Calls}, 1, 0, 0, 1)
}

func TestBackendMayBeAUnixSocket(t *testing.T) {
	over(t, bothModes, func(t *testing.T, top topology) {
		// t.TempDir can be longer than a socket's path may be.
		dir, err := os.MkdirTemp("", "splitproxy")
		testkit.Check(t, err)
		t.Cleanup(func() { _ = os.RemoveAll(dir) })
		r := top.start(t, func(r *rig) { r.backendOptions.Socket = filepath.Join(dir, "s") })
		testkit.Check(t, r.proxy.Ready(testkit.Context(t)))
		r.wantServing()
		wantEqual(t, "host", decodeSeen(t, exchange(t, r.dial(r.web), rawGet("/")).body).Host, "app.test")
	})
}
