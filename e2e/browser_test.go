package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/coder/websocket"
	"github.com/coder/websocket/wsjson"

	"github.com/splitproxy/splitproxy/internal/testkit"
)

// browser is a tab of headless Chromium, driven over the DevTools protocol.
type browser struct {
	*process
	tab    *websocket.Conn
	netLog string
}

func openBrowser(t *testing.T, url string) *browser {
	t.Helper()
	chromium := testkit.Program(t, "chromium", "chromium")
	// Not t.TempDir: Chromium's children may write to it for a moment after it exits.
	dir, err := os.MkdirTemp("", "splitproxy-chromium")
	testkit.Check(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	b := &browser{netLog: filepath.Join(dir, "net.json")}
	args := []string{
		"--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--no-proxy-server",
		"--disable-background-networking", "--disable-component-update", "--disable-sync",
		"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--ignore-certificate-errors",
		"--remote-debugging-port=0", "--user-data-dir=" + dir, "--log-net-log=" + b.netLog,
	}
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox")
	}
	b.process = start(t, exec.Command(chromium, append(args, url)...))
	t.Cleanup(b.quit)

	devTools := regexp.MustCompile(`DevTools listening on ws://([^/]+)/`)
	b.until("a tab", func() bool {
		addr := devTools.FindStringSubmatch(b.output())
		if addr == nil {
			return false
		}
		var targets []struct{ URL, WebSocketDebuggerURL string }
		_, list := get(t, "http://"+addr[1]+"/json")
		testkit.Check(t, json.Unmarshal([]byte(list), &targets))
		for _, target := range targets {
			if target.URL == url {
				b.tab, _, err = websocket.Dial(t.Context(), target.WebSocketDebuggerURL, nil)
				testkit.Check(t, err)
				return true
			}
		}
		return false
	})
	return b
}

func (b *browser) quit() {
	b.terminate()
	b.wait()
}

// evaluate returns the string that a script gives or promises, or "".
func (b *browser) evaluate(script string) string {
	b.t.Helper()
	ctx := testkit.Context(b.t)
	quoted, _ := json.Marshal(script)
	command := fmt.Sprintf(`{"id": 1, "method": "Runtime.evaluate", "params": {"expression": %s, "awaitPromise": true}}`, quoted)
	testkit.Check(b.t, b.tab.Write(ctx, websocket.MessageText, []byte(command)))
	var reply struct {
		Result struct{ Result struct{ Value string } }
	}
	testkit.Check(b.t, wsjson.Read(ctx, b.tab, &reply))
	return reply.Result.Result.Value
}

func (b *browser) untilShown(text string) {
	b.t.Helper()
	b.until("the page to show "+text, func() bool { return strings.Contains(b.evaluate("document.body.innerText"), text) })
}

func TestDemoPageWorksInChromiumOverHTTP2(t *testing.T) {
	t.Parallel()
	proxy := startSidecar(t, startDemoServer(t))
	b := openBrowser(t, "https://"+proxy.Main+"/")
	for _, text := range []string{"h2 over TLS", "HTTP/1.1 GET /healthz, for 127.0.0.1", "tick 2", "← hello"} {
		b.untilShown(text)
	}
	b.evaluate(`document.querySelector("input").value = "<b>typed</b>"; document.querySelector("button").click()`)
	b.untilShown("← <b>typed</b>")

	b.quit() // completes the log
	netLog, err := os.ReadFile(b.netLog)
	testkit.Check(t, err)
	if !strings.Contains(string(netLog), ":protocol: websocket") || strings.Contains(string(netLog), "GET /ws HTTP/1.1") {
		t.Error("the WebSocket did not go over HTTP/2")
	}
}

// grpcWebCall shows, as its result, the reply's bytes or the browser's refusal.
const grpcWebCall = `fetch(%q, {
		method: "POST",
		headers: {"content-type": "application/grpc-web+proto", "x-grpc-web": "1"},
		body: "\0\0\0\0\x05hello",
	}).then(async reply => (reply.headers.get("grpc-status") ?? "") + "|" + await reply.text(), error => error.name)`

func TestChromiumCallsGRPCWebFromAnotherOrigin(t *testing.T) {
	t.Parallel()
	site := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "a page") }))
	t.Cleanup(site.Close)
	backend := startBackend(t)
	allowing := startSidecar(t, backend.URL(), "GRPC_WEB=true", "GRPC_WEB_ORIGINS="+site.URL)
	byDefault := startSidecar(t, backend.URL(), "GRPC_WEB=true")
	b := openBrowser(t, site.URL+"/")
	b.untilShown("a page")

	const echoed = `^\|\x00\x00\x00\x00\x05hello(?s:.*)grpc-status: ?0\r\n`
	for _, tt := range []struct {
		url, want string
		calls     int
	}{
		{"http://" + allowing.Web + testkit.EchoMethod, echoed, 1},
		{"https://" + allowing.Main + testkit.EchoMethod, echoed, 1},
		{"http://" + allowing.Web + testkit.FailMethod, `^5\||grpc-status: ?5\r\n`, 1},
		{"http://" + byDefault.Web + testkit.EchoMethod, `^TypeError$`, 0},
	} {
		before := backend.Counts().Calls
		got := b.evaluate(fmt.Sprintf(grpcWebCall, tt.url))
		if calls := backend.Counts().Calls - before; !regexp.MustCompile(tt.want).MatchString(got) || calls != tt.calls {
			t.Errorf("%s: the page got %q after %d native calls, want %q after %d", tt.url, got, calls, tt.want, tt.calls)
		}
	}
}
