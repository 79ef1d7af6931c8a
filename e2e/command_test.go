package e2e

import (
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/splitproxy/splitproxy/internal/testkit"
)

func TestHelpAndVersion(t *testing.T) {
	t.Parallel()
	splitproxy(t, nil, "--version").Expect(0, version)
	splitproxy(t, nil, "--help").Expect(0, "SPLITPROXY_BACKEND", "127.0.0.1:8080", "SPLITPROXY_DRAIN_TIMEOUT", "20s", "demo-server", "check")
	splitproxy(t, nil, "check", "--help").Expect(0, "WEB_URL [GRPC_URL]")
}

func TestDemoToursAndStaysUpUntilInterrupted(t *testing.T) {
	t.Parallel()
	demo := splitproxy(t, []string{"LISTEN=127.0.0.1:0", "WEB_LISTEN=127.0.0.1:0", "ADMIN_LISTEN=127.0.0.1:0"}, "demo")
	demo.UntilPrinted("Ctrl-C")
	url := regexp.MustCompile(`http://\S+/ `).FindString(demo.Output())
	if status, page := get(t, strings.TrimSpace(url)); status != http.StatusOK || !strings.Contains(page, "<title>splitproxy demo") {
		t.Errorf("%s answered %d: %.80q", url, status, page)
	}
	testkit.Check(t, demo.Cmd.Process.Signal(os.Interrupt))
	demo.Expect(0, "HTTP/2 gRPC /splitproxy.demo.Echo/Say, for 127.0.0.1", "HTTP/1.1 GET /ws, for 127.0.0.1", "grpcurl")
}

func startDemoServer(t *testing.T) (addr string) {
	t.Helper()
	addr = freeAddr(t)
	splitproxy(t, nil, "demo-server", "--listen", addr).UntilListening(addr)
	return addr
}

func TestDemoServersPortMovesAndItsHostStays(t *testing.T) {
	t.Parallel()
	splitproxy(t, nil, "demo-server", "--listen", "127.0.0.1:1", "--port=0").UntilPrinted("listening on 127.0.0.1:")
}

func TestCheckTellsFaultsApartBehindNginx(t *testing.T) {
	t.Parallel()
	server := startDemoServer(t)
	proxy, orphan := startSidecar(t, server), startSidecar(t, freeAddr(t))
	for _, tt := range []struct {
		name      string
		config    nginxConfig
		onlyHTTP1 bool
		exitCode  int
		want      string
	}{
		{"no sidecar", nginxConfig{Pods: []string{server}}, false, 1, "\ncrossing: "},
		{"both protocols to the web port", nginxConfig{Pods: []string{proxy.Web}}, false, 1, "\ncrossing: "},
		{"main port", nginxConfig{Pods: []string{proxy.Main}}, false, 0, "no crossing seen in 200 requests"},
		{"no HTTP/2 from clients", nginxConfig{Pods: []string{proxy.Main}}, true, 1, "\nno-http2: "},
		{"no HTTP/2 to the pod", nginxConfig{Pods: []string{proxy.Main}, NoGRPC: true}, false, 1, "\ngrpc-not-routed: "},
		{"pod down", nginxConfig{Pods: []string{freeAddr(t)}}, false, 1, "\nserver-down: "},
		{"server down behind the sidecar", nginxConfig{Pods: []string{orphan.Main}}, false, 1, "\nserver-down: "},
	} {
		t.Run(tt.name, func(t *testing.T) {
			nginx := startNginx(t, &tt.config)
			if tt.onlyHTTP1 {
				nginx.grpc = nginx.web
			}
			splitproxy(t, nil, "check", "http://"+nginx.web+"/healthz", "http://"+nginx.grpc).Expect(tt.exitCode, tt.want)
		})
	}
}
