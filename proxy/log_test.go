package proxy_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/splitproxy/splitproxy/internal/testkit"
)

// logLines returns the entries that contain text, each with its fields.
func (r *rig) logLines(text string) (lines []string) {
	for _, entry := range r.logged() {
		if line := fmt.Sprint(entry.Message, entry.ContextMap()); strings.Contains(line, text) {
			lines = append(lines, line)
		}
	}
	return lines
}

func TestAccessLogHasEachRequestAndNoSecret(t *testing.T) {
	over(t, bothModes, func(t *testing.T, top topology) {
		r := top.start(t, func(r *rig) { r.config.AccessLog = true })
		secrets := []string{"authorization", "Bearer s3cret", "cookie", "session=s3cret", "token", "s3cret", "referer", "https://app.test/?code=s3cret"}
		peer, client := r.peer(), r.webClient(t, r.web, nil)
		peer.Do(testkit.CallFields(testkit.FailMethod, secrets...), testkit.Message([]byte("s3cret")))
		peer.Do(testkit.CallFields("/test/Query?token=s3cret"), nil)
		peer.Do(testkit.WebFields("GET", "/second?token=s3cret", secrets...), nil)
		client.do("PUT", "/first?token=s3cret", "s3cret", secrets...)
		exchange(t, r.dial(r.main), rawGet("http://user:s3cret@app.test/absolute"))
		r.backend.Kill()
		client.do("GET", "/down?token=s3cret", "", secrets...)
		testkit.Check(t, r.proxy.Shutdown(testkit.Context(t)))

		for path, parts := range map[string][]string{
			testkit.FailMethod: {"grpc", "NotFound", "127.0.0.1"},
			"/test/Query":      {"Unimplemented"},
			"/first":           {"PUT", "200", "127.0.0.1"},
			"/second":          {"GET", "200", "127.0.0.1"},
			"/absolute":        {"200"},
			"/down":            {"503"},
		} {
			lines := r.logLines(path)
			wantEqual(t, "lines about "+path, len(lines), 1)
			wantText(t, strings.Join(lines, "\n"), parts...)
		}
		wantList(t, "lines with a secret", r.logLines("s3cret"))
	})
}

func TestLogIsQuietByDefault(t *testing.T) {
	over(t, bothModes, func(t *testing.T, top topology) {
		r := top.start(t)
		peer := r.peer()
		for range 10 {
			statuses(peer)
			peer.Open(testkit.CallFields(testkit.WatchMethod), true).WaitHeaders().Cancel()
			peer.Open(testkit.WebFields("GET", testkit.WatchPath), true).WaitHeaders().Cancel()
		}
		r.waitMetric(0, "open_streams")
		wantList(t, "lines", r.logLines(""))

		r.backend.Kill()
		for range 100 {
			statuses(peer)
		}
		wantEqual(t, "a dead backend is logged", len(r.logLines(r.backend.Addr)) > 0, true)
		wantAtMost(t, "lines about a dead backend", len(r.logLines("")), 10)
	})
}

func TestALostRequestIsLogged(t *testing.T) {
	over(t, bothModes, func(t *testing.T, top topology) {
		r := top.start(t, scriptedBackend)
		r.backend.HandleWeb("/dies", func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
		exchange(t, r.dial(r.main), rawGet("/dies"))
		call := r.peer().Open(testkit.CallFields("/test/Call"), true)
		backend := r.backendPeer()
		acceptCall(backend)
		_ = backend.Conn.Close()
		wantStatus(t, call, "14")
		wantText(t, strings.Join(r.logLines("the connection to the backend failed"), "\n"), "http1", "h2c")
	})
}

func TestLogNamesEachCureOnce(t *testing.T) {
	call := func(r *rig) { r.peer().Do(testkit.CallFields(testkit.EchoMethod), hello) }
	get := func(r *rig) { exchange(r.t, r.dial(r.main), rawGet("/")) }
	backendWantsTLS := func(r *rig) {
		r.config.Backend = testkit.StartBackend(r.t, testkit.BackendOptions{TLS: r.serverTLS}).Addr
	}
	// Unlike cmux, net/http answers a TLS hello instead of only hanging up.
	backendWantsPlaintext := func(r *rig) {
		streamingBackend(refuseUpload)(r)
		r.config.Backend, r.config.GRPCBackend = strings.Replace(r.config.GRPCBackend, "http:", "https:", 1), ""
	}
	onePortWantsPlaintext := func(r *rig) {
		r.config.Backend = "https://" + testkit.StartBackend(r.t, testkit.BackendOptions{}).Addr
	}
	for name, test := range map[string]struct {
		setup   func(*rig)
		mistake func(*rig)
		cure    string
	}{
		"call to a TLS backend":        {backendWantsTLS, call, "as https://"},
		"request to a TLS backend":     {backendWantsTLS, get, "as https://"},
		"call to a plain backend":      {backendWantsPlaintext, call, "without https://"},
		"request to a plain backend":   {backendWantsPlaintext, get, "without https://"},
		"call to a plain cmux backend": {onePortWantsPlaintext, call, "without https://"},
		"call to a web-only backend": {func(r *rig) {
			server := httptest.NewServer(http.NotFoundHandler())
			r.t.Cleanup(server.Close)
			r.config.Backend = server.URL
		}, call, "SPLITPROXY_GRPC_BACKEND"},
		"gRPC over HTTP/1.1": {func(*rig) {}, func(r *rig) {
			exchange(r.t, r.dial(r.main), rawGet("/test/Call", "Content-Type: application/grpc"))
		}, "HTTP/2"},
		"both protocols on the web port": {func(*rig) {}, func(r *rig) {
			peer := testkit.ClientPeer(r.t, r.dial(r.web))
			wantEcho(r.t, peer)
			write(r.t, peer.Conn, rawGet("/"))
			_, _ = peer.Conn.Read(make([]byte, 1))
		}, "main port"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := frameMode.start(t, test.setup)
			for range 3 {
				test.mistake(r)
			}
			testkit.Eventually(t, "a cure", func() bool { return r.logs.FilterFieldKey("cure").Len() > 0 })
			var cures []string
			for _, entry := range r.logs.FilterFieldKey("cure").All() {
				cures = append(cures, fmt.Sprint(entry.ContextMap()["cure"]))
			}
			if len(cures) != 1 || !strings.Contains(cures[0], test.cure) {
				t.Errorf("got cures %q, want one that says %q", cures, test.cure)
			}
		})
	}
}
