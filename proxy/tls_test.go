package proxy_test

import (
	"crypto/ecdsa"
	"crypto/tls"
	"net/http"
	"testing"

	"github.com/splitproxy/splitproxy/internal/testkit"
)

func TestBothPortsTakeTLSAndPlaintext(t *testing.T) {
	t.Parallel()
	r := frameMode.start(t, func(r *rig) { r.config.GetCertificate = nil })
	for _, port := range []string{r.main, r.web} {
		secure := func(want string, offered ...string) *tls.Conn {
			conn := tls.Client(dialTCP(t, port), &tls.Config{InsecureSkipVerify: true, NextProtos: offered})
			testkit.Check(t, conn.Handshake())
			wantEqual(t, "ALPN", conn.ConnectionState().NegotiatedProtocol, want)
			cert := conn.ConnectionState().PeerCertificates[0]
			testkit.Check(t, cert.CheckSignature(cert.SignatureAlgorithm, cert.RawTBSCertificate, cert.Signature))
			_, isECDSA := cert.PublicKey.(*ecdsa.PublicKey)
			wantEqual(t, "the self-signed key is ECDSA", isECDSA, true)
			return conn
		}
		wantEcho(t, testkit.ClientPeer(t, secure("h2", "http/1.1", "h2")))
		wantEcho(t, testkit.ClientPeer(t, secure("")))
		wantEcho(t, testkit.ClientPeer(t, dialTCP(t, port)))
		decodeSeen(t, exchange(t, secure("http/1.1", "http/1.1"), rawGet("/")).body)
		decodeSeen(t, exchange(t, secure("h2", "h2"), rawGet("/")).body)
		decodeSeen(t, exchange(t, dialTCP(t, port), rawGet("/")).body)
	}
}

func TestRequireTLSRefusesPlaintext(t *testing.T) {
	t.Parallel()
	r := clientTLS.start(t, func(r *rig) { r.config.RequireTLS = true })
	for _, port := range []string{r.main, r.web} {
		// A trusted peer's claim about the hop before it changes nothing.
		got := exchange(t, dialTCP(t, port), rawGet("/", "X-Forwarded-Proto: https"))
		wantEqual(t, "refused", got.StatusCode >= http.StatusBadRequest, true)
		wantText(t, got.body, "splitproxy: ", "TLS")

		peer := testkit.ClientPeer(t, dialTCP(t, port))
		call := peer.Do(testkit.CallFields(testkit.EchoMethod).With(":scheme", "https"), hello)
		wantFailure(t, call)
		wantText(t, call.Final().Get("grpc-message"), "splitproxy: ", "TLS")
		wantText(t, string(peer.Do(testkit.WebFields("GET", "/").With(":scheme", "https"), nil).Body), "splitproxy: ", "TLS")
		wantText(t, exchange(t, peer.Conn, rawGet("/")).body, "splitproxy: ", "TLS")
	}
	wantEqual(t, "connections at the backend", r.backend.Counts().Connections, 0)
	r.wantServing()
}

// statuses makes one call and one web request, and returns how they ended.
func statuses(peer *testkit.Peer) string {
	return peer.Do(testkit.CallFields(testkit.EchoMethod), hello).Final().Get("grpc-status") + " " +
		peer.Do(testkit.WebFields("GET", "/"), nil).Headers.Get(":status")
}

func TestBackendCertificateIsVerified(t *testing.T) {
	ca := testkit.NewCA(t)
	for name, test := range map[string]struct {
		host   string
		config *tls.Config
		want   string
	}{
		"by default":      {"127.0.0.1", nil, "14 503"},
		"another CA":      {"127.0.0.1", &tls.Config{RootCAs: testkit.NewCA(t).Pool}, "14 503"},
		"its CA":          {"127.0.0.1", &tls.Config{RootCAs: ca.Pool}, "0 200"},
		"another name":    {"argocd.test", &tls.Config{RootCAs: ca.Pool}, "14 503"},
		"the client's":    {"app.test", &tls.Config{RootCAs: ca.Pool}, "14 503"},
		"its name":        {"argocd.test", &tls.Config{RootCAs: ca.Pool, ServerName: "argocd.test"}, "0 200"},
		"no verification": {"argocd.test", &tls.Config{InsecureSkipVerify: true}, "0 200"},
	} {
		t.Run(name, func(t *testing.T) {
			over(t, bothModes, func(t *testing.T, top topology) {
				r := top.start(t, func(r *rig) {
					r.backendOptions.TLS = &tls.Config{Certificates: []tls.Certificate{ca.Issue(t, test.host)}}
					r.config.BackendTLS = test.config
				})
				wantEqual(t, "statuses", statuses(r.peer()), test.want)
			})
		})
	}
}

// Argo CD prefers http/1.1 whenever it is offered.
func TestEachPoolOffersOnlyItsProtocol(t *testing.T) {
	t.Parallel()
	offers := make(chan []string, 2)
	r := backendTLS.start(t, func(r *rig) {
		r.config.BackendTLS.NextProtos = []string{"h2", "http/1.1"}
		r.serverTLS.GetConfigForClient = func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			offers <- hello.SupportedProtos
			return nil, nil
		}
	})
	r.wantServing()
	wantList(t, "the gRPC pool's offer", <-offers, "h2")
	wantList(t, "the web pool's offer", <-offers, "http/1.1")
}
