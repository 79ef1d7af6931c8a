package e2e

import (
	"crypto/tls"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/splitproxy/splitproxy/internal/testkit"
)

const probes = 20

func againstEachServer(t *testing.T, test func(*testing.T, serverKind)) {
	t.Parallel()
	for name, kind := range serverKinds {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, kind)
		})
	}
}

func (s *sidecar) untilBackendUp(want int) {
	s.T.Helper()
	s.Until("splitproxy_backend_up to change", func() bool { return s.metric("splitproxy_backend_up", "") == want })
}

func (s *sidecar) wantLines(text string, want int) {
	s.T.Helper()
	s.Until("the log to say "+text, func() bool { return strings.Count(s.Output(), text) >= want })
	if got := strings.Count(s.Output(), text); got != want {
		s.T.Errorf("the log says %q %d times, want %d", text, got, want)
	}
}

// wantHealthy probes a rightly configured server, and then stops it.
func wantHealthy(t *testing.T, server probed, proxy *sidecar) {
	t.Helper()
	proxy.untilReadiness(http.StatusOK)
	for range probes {
		if status, body := proxy.admin("/readyz"); status != http.StatusOK {
			t.Fatalf("/readyz is %d: %s", status, body)
		}
	}
	proxy.untilBackendUp(1)
	if text := server.errors(); text != "" {
		t.Errorf("the server logged:\n%s", text)
	}
	if got := server.handshakes(); got > probes/4 {
		t.Errorf("%d probes cost %d handshakes", probes, got)
	}
	server.stop()
	proxy.untilReadiness(http.StatusServiceUnavailable)
	proxy.untilBackendUp(0)
	proxy.wantLines(`"backend":"`+server.addr+`"`+`,"error"`, 1)
}

// wantMistake checks that the proxy is never ready, and says why.
func wantMistake(t *testing.T, server probed, proxy *sidecar, cause, cure string) {
	t.Helper()
	ask := func() bool {
		status, body := proxy.admin("/readyz")
		if status != http.StatusServiceUnavailable {
			t.Fatalf("/readyz is %d", status)
		}
		return strings.Contains(body, cause) && strings.Contains(body, cure)
	}
	proxy.Until("/readyz to say "+cause, ask)
	for range probes {
		if !ask() {
			t.Fatal("/readyz changed its reason")
		}
	}
	proxy.untilBackendUp(0)
	if lines, handshakes := strings.Count(server.errors(), "\n"), server.handshakes(); max(lines, handshakes) > probes/2 {
		t.Errorf("%d probes cost %d handshakes and this log:\n%s", probes, handshakes, server.errors())
	}
	_ = newClient(t, proxy.Web, proxy.Main).unary(testkit.Context(t), 1) // traffic must not repeat the line
	proxy.wantLines(`"cure"`, 1)
	proxy.wantLines(cause, 1)
}

func TestProbesCostAPlaintextServerNothing(t *testing.T) {
	againstEachServer(t, func(t *testing.T, kind serverKind) {
		server := kind(t, nil)
		wantHealthy(t, server, startSidecar(t, server.addr))
	})
}

func TestProbesCostATLSServerNothing(t *testing.T) {
	ca := testkit.NewCA(t)
	againstEachServer(t, func(t *testing.T, kind serverKind) {
		server := kind(t, &serverTLS{cert: ca.Issue(t)})
		wantHealthy(t, server, startSidecar(t, "https://"+server.addr, "BACKEND_CA_FILE="+ca.File(t)))
	})
}

func TestEachServerCanBeFollowedAtNoCost(t *testing.T) {
	ca := testkit.NewCA(t)
	againstEachServer(t, func(t *testing.T, kind serverKind) {
		for _, secure := range []*serverTLS{nil, {cert: ca.Issue(t)}} {
			server := kind(t, secure)
			proxy := startSidecar(t, server.addr, "FOLLOW_BACKEND=true")
			proxy.untilReadiness(http.StatusOK)
			conn, err := tls.Dial("tcp", proxy.Main, &tls.Config{InsecureSkipVerify: true, MaxVersion: tls.VersionTLS12})
			if (err == nil) != (secure != nil) {
				t.Errorf("the server takes TLS: %t; a handshake with the proxy got %v", secure != nil, err)
			} else if err == nil {
				_ = conn.Close()
			}
			if secure != nil { // a plaintext server may log the hello that it is sent
				wantHealthy(t, server, proxy)
			}
		}
		server := kind(t, &serverTLS{cert: ca.Issue(t), clientCA: ca})
		wantMistake(t, server, startSidecar(t, server.addr, "FOLLOW_BACKEND=true"), "wants a client certificate", "SPLITPROXY_TLS_CLIENT_CA_FILE")
	})
}

func TestNotReadyWhenTheBackendWantsTLS(t *testing.T) {
	ca := testkit.NewCA(t)
	againstEachServer(t, func(t *testing.T, kind serverKind) {
		for _, clientCA := range []*testkit.CA{nil, ca} {
			server := kind(t, &serverTLS{cert: ca.Issue(t), clientCA: clientCA})
			wantMistake(t, server, startSidecar(t, server.addr), "the backend expects TLS", "as https://")
		}
	})
}

func TestNotReadyWhenTheBackendLacksTLS(t *testing.T) {
	againstEachServer(t, func(t *testing.T, kind serverKind) {
		server := kind(t, nil)
		wantMistake(t, server, startSidecar(t, "https://"+server.addr), "the backend does not speak TLS", "without https://")
	})
}

func TestNotReadyWhenTheGRPCBackendHasTheWrongScheme(t *testing.T) {
	ca := testkit.NewCA(t)
	againstEachServer(t, func(t *testing.T, kind serverKind) {
		server := kind(t, &serverTLS{cert: ca.Issue(t)})
		wantMistake(t, server, startSidecar(t, startBackend(t).URL(), "GRPC_BACKEND="+server.addr), "the backend expects TLS", "gRPC backend")
	})
}

func TestNotReadyWhenTheBackendsCertificateIsNotTrusted(t *testing.T) {
	t.Parallel()
	server := serverKinds["net/http"](t, &serverTLS{cert: testkit.NewCA(t).Issue(t)})
	wantMistake(t, server, startSidecar(t, "https://"+server.addr), "cannot be verified", "SPLITPROXY_BACKEND_CA_FILE")
}

func TestReadinessFollowsTheClientCertificate(t *testing.T) {
	ca := testkit.NewCA(t)
	certFile, keyFile := testkit.WritePair(t, t.TempDir(), ca.IssueClient(t, "splitproxy"))
	againstEachServer(t, func(t *testing.T, kind serverKind) {
		for _, version := range []uint16{tls.VersionTLS12, tls.VersionTLS13} {
			server := kind(t, &serverTLS{cert: ca.Issue(t), clientCA: ca, version: version})
			wantMistake(t, server, startSidecar(t, "https://"+server.addr, "BACKEND_SKIP_VERIFY=true"), "wants a client certificate", "SPLITPROXY_BACKEND_CERT_FILE")
		}
		server := kind(t, &serverTLS{cert: ca.Issue(t), clientCA: ca})
		wantHealthy(t, server, startSidecar(t, "https://"+server.addr, "BACKEND_SKIP_VERIFY=true", "BACKEND_CERT_FILE="+certFile, "BACKEND_KEY_FILE="+keyFile))
	})
}

func TestAnOddAnswerIsStillAnAnswer(t *testing.T) {
	t.Parallel()
	for name, handler := range map[string]http.HandlerFunc{
		"redirects to https": func(w http.ResponseWriter, r *http.Request) {
			http.Redirect(w, r, "https://sign-in.test/", http.StatusFound)
		},
		"speaks of TLS":  func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "use HTTPS", http.StatusBadRequest) },
		"fails":          func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusInternalServerError) },
		"hangs up":       func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) },
		"does not reply": func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() },
		"does not end": func(w http.ResponseWriter, r *http.Request) {
			_ = http.NewResponseController(w).Flush()
			<-r.Context().Done()
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := httptest.NewServer(handler)
			t.Cleanup(server.Close)
			proxy := startSidecar(t, server.URL)
			proxy.untilReadiness(http.StatusOK)
			proxy.wantLines(`"warn"`, 0)
		})
	}
}

func TestBackendUpFollowsTheBackendWithNoTrafficAndNoProbe(t *testing.T) {
	t.Parallel()
	secure := &tls.Config{Certificates: []tls.Certificate{testkit.NewCA(t).Issue(t)}}
	for name, config := range map[string]*tls.Config{"plaintext": nil, "TLS": secure} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			backend := startBackendWith(t, testkit.BackendOptions{TLS: config})
			var settings []string
			if config != nil {
				settings = append(settings, "BACKEND_SKIP_VERIFY=true")
			}
			proxy := startSidecar(t, backend.URL(), settings...)
			proxy.untilBackendUp(1)
			backend.Kill()
			proxy.untilBackendUp(0)
			backend.Restart()
			proxy.untilBackendUp(1)
			// Changes this close together would be lost to the sampling of other lines.
			for range 3 {
				backend.Kill()
				proxy.untilReadiness(http.StatusServiceUnavailable)
				_ = newClient(t, proxy.Web, proxy.Main).unary(testkit.Context(t), 1)
				backend.Restart()
				proxy.untilReadiness(http.StatusOK)
			}
			proxy.wantLines("the backend is unreachable", 4)
			proxy.wantLines("the backend is reachable again", 4)
		})
	}
}

// Argo CD restarts its listener, in the other scheme, when server.insecure changes.
func TestReadinessFollowsAChangeOfScheme(t *testing.T) {
	t.Parallel()
	secure := &tls.Config{Certificates: []tls.Certificate{testkit.NewCA(t).Issue(t)}}
	addr := freeAddr(t)
	proxy := startSidecar(t, addr)
	for _, config := range []*tls.Config{secure, nil, secure, nil} {
		listener := testkit.Listen(t, addr)
		stop := likeArgoCD(listener, config, io.Discard)
		proxy.Until("/readyz to follow", func() bool {
			status, body := proxy.admin("/readyz")
			return config == nil && status == http.StatusOK || config != nil && strings.Contains(body, "expects TLS")
		})
		stop()
	}
}
