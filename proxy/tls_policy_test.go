package proxy_test

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"net"
	"net/http"
	"slices"
	"sync/atomic"
	"testing"

	"golang.org/x/net/http2"

	"github.com/splitproxy/splitproxy/internal/testkit"
	"github.com/splitproxy/splitproxy/proxy"
)

const (
	ecdsaGCM    = tls.TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256
	ecdsaChaCha = tls.TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256
	ecdsaCBC    = tls.TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA
	rsaGCM      = tls.TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384
)

// tls12 is a client that verifies nothing, and has only these ciphers and protocols.
func tls12(ciphers []uint16, protocols ...string) *tls.Config {
	return &tls.Config{InsecureSkipVerify: true, MaxVersion: tls.VersionTLS12, CipherSuites: ciphers, NextProtos: protocols}
}

// getOverTLS returns an error unless a web request is served on conn. In TLS 1.3
// a client finishes its handshake before it learns of a refusal, or gets a ticket.
func getOverTLS(t testing.TB, conn net.Conn, config *tls.Config) (tls.ConnectionState, error) {
	t.Helper()
	secure := tls.Client(conn, config)
	_, err := io.WriteString(secure, rawGet("/", "Connection: close"))
	if err == nil {
		var got []byte
		got, err = io.ReadAll(secure)
		if len(got) > 0 {
			wantText(t, string(got), "HTTP/1.1 200")
			err = nil
		} else if err == nil {
			err = io.EOF
		}
	}
	return secure.ConnectionState(), err
}

func TestTLSVersionsAndCiphers(t *testing.T) {
	t.Parallel()
	newest := &tls.Config{InsecureSkipVerify: true}
	for name, test := range map[string]struct {
		minVersion uint16
		ciphers    []uint16
		client     *tls.Config
		served     bool
	}{
		"1.1 by default":          {0, nil, &tls.Config{InsecureSkipVerify: true, MinVersion: tls.VersionTLS10, MaxVersion: tls.VersionTLS11}, false},
		"1.2 by default":          {0, nil, tls12(nil), true},
		"1.2 below the minimum":   {tls.VersionTLS13, nil, tls12(nil), false},
		"1.3 at the minimum":      {tls.VersionTLS13, nil, newest, true},
		"a listed cipher":         {0, []uint16{ecdsaChaCha}, tls12(nil), true},
		"an unlisted cipher":      {0, []uint16{ecdsaChaCha}, tls12([]uint16{ecdsaGCM}), false},
		"an unlisted one with h2": {0, []uint16{ecdsaChaCha}, tls12([]uint16{ecdsaGCM}, "h2", "http/1.1"), false},
		"1.3 whatever the list":   {0, []uint16{ecdsaChaCha}, newest, true},
		"only ciphers of 1.3":     {0, []uint16{tls.TLS_AES_128_GCM_SHA256}, tls12(nil), false},
		"Argo CD's RSA cipher":    {0, []uint16{rsaGCM}, tls12(nil), true},
	} {
		t.Run(name, func(t *testing.T) {
			r := frameMode.start(t, func(r *rig) {
				r.config.GetCertificate, r.config.TLSMinVersion, r.config.TLSCiphers = nil, test.minVersion, test.ciphers
			})
			handedOver := r.peer()
			wantEcho(t, handedOver)
			handedOver.Sync()
			for _, conn := range []net.Conn{dialTCP(t, r.main), dialTCP(t, r.web), handedOver.Conn} {
				if _, err := getOverTLS(t, conn, test.client); (err == nil) != test.served {
					t.Errorf("got %v, want served to be %v", err, test.served)
				}
			}
		})
	}
}

func TestHTTP2IsOfferedOnlyOverCiphersFitForIt(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		ours, theirs []uint16
		want         string
	}{
		"both kinds":             {nil, []uint16{ecdsaCBC, ecdsaGCM}, "h2"},
		"a client with only CBC": {nil, []uint16{ecdsaCBC}, "http/1.1"},
		"GCM for another key":    {nil, []uint16{ecdsaCBC, rsaGCM}, "http/1.1"},
		"a list with only CBC":   {[]uint16{ecdsaCBC}, nil, "http/1.1"},
		"only CBC in common":     {[]uint16{ecdsaCBC, ecdsaChaCha}, []uint16{ecdsaCBC, ecdsaGCM}, "http/1.1"},
	} {
		t.Run(name, func(t *testing.T) {
			r := frameMode.start(t, func(r *rig) { r.config.TLSCiphers = test.ours })
			config := tls12(test.theirs, "h2", "http/1.1")
			config.ServerName = "not.in.the.certificate.test"
			conn := tls.Client(dialTCP(t, r.main), config)
			testkit.Check(t, conn.Handshake())
			wantEqual(t, "ALPN", conn.ConnectionState().NegotiatedProtocol, test.want)
			if test.want == "h2" {
				wantEqual(t, "cipher", conn.ConnectionState().CipherSuite, ecdsaGCM)
				wantEcho(t, testkit.ClientPeer(t, conn))
				return
			}
			decodeSeen(t, exchange(t, conn, rawGet("/")).body)
			wantEqual(t, "a client with only h2 is refused", tls.Client(dialTCP(t, r.main), tls12(test.theirs, "h2")).Handshake() != nil, true)

			unasked := testkit.NewPeer(t, tls.Client(dialTCP(t, r.main), tls12(test.theirs)))
			unasked.Mute = true
			write(t, unasked.Conn, http2.ClientPreface)
			unasked.Until("GOAWAY", func() bool { return unasked.GoAway != nil })
			wantEqual(t, "code", unasked.GoAway.Code, http2.ErrCodeInadequateSecurity)
		})
	}
}

func TestSessionOverCBCIsNotResumedForHTTP2(t *testing.T) {
	t.Parallel()
	r := frameMode.start(t)
	first, second := tls12([]uint16{ecdsaCBC}), tls12([]uint16{ecdsaCBC, ecdsaGCM}, "h2")
	first.ClientSessionCache = tls.NewLRUClientSessionCache(1)
	second.ClientSessionCache = first.ClientSessionCache
	_, err := getOverTLS(t, dialTCP(t, r.main), first)
	testkit.Check(t, err)
	conn := tls.Client(dialTCP(t, r.main), second)
	testkit.Check(t, conn.Handshake())
	wantEqual(t, "cipher", conn.ConnectionState().CipherSuite, ecdsaGCM)
}

func TestBackendWithOnlyCBCGetsNoHTTP2(t *testing.T) {
	t.Parallel()
	r := backendTLS.start(t, func(r *rig) {
		r.serverTLS.MaxVersion, r.serverTLS.CipherSuites = tls.VersionTLS12, []uint16{ecdsaCBC}
	})
	wantFailure(t, r.peer().Do(testkit.CallFields(testkit.EchoMethod), hello))
	wantEqual(t, "calls at the backend", r.backend.Counts().Calls, 0)
	decodeSeen(t, exchange(t, dialTCP(t, r.web), rawGet("/")).body)
}

func TestALPNWithOnlyHTTP10IsServed(t *testing.T) {
	t.Parallel()
	r := clientTLS.start(t)
	for _, port := range []string{r.main, r.web} {
		decodeSeen(t, exchange(t, r.dial(port, "http/1.0"), "GET / HTTP/1.0\r\nHost: app.test\r\n\r\n").body)
	}
}

func TestRefuseTLSServesOnlyPlaintext(t *testing.T) {
	t.Parallel()
	r := frameMode.start(t, func(r *rig) { r.config.RefuseTLS = true })
	handedOver := r.peer()
	wantEcho(t, handedOver)
	handedOver.Sync()
	for _, conn := range []net.Conn{dialTCP(t, r.main), dialTCP(t, r.web), handedOver.Conn} {
		err := tls.Client(conn, &tls.Config{InsecureSkipVerify: true}).Handshake()
		if _, plaintext := errors.AsType[tls.RecordHeaderError](err); !plaintext {
			t.Errorf("got %v, want the client to see that the port speaks plaintext", err)
		}
	}
	r.wantServing()
}

func TestContradictoryTLSConfigIsRefused(t *testing.T) {
	for field, config := range map[string]proxy.Config{
		"RequireTLS":    {RefuseTLS: true, RequireTLS: true},
		"RedirectToTLS": {RefuseTLS: true, RedirectToTLS: true},
		"GetClientCAs":  {RefuseTLS: true, GetClientCAs: x509.NewCertPool},
		"TLSMinVersion": {TLSMinVersion: tls.VersionTLS11},
	} {
		_, err := proxy.New(config)
		if err == nil {
			t.Fatalf("%s was accepted", field)
		}
		wantText(t, err.Error(), field)
	}
}

// showing is a client that shows its certificate whichever issuers are asked for.
func showing(certificate tls.Certificate, version uint16) *tls.Config {
	return &tls.Config{
		InsecureSkipVerify: true, MaxVersion: version, ServerName: "localhost", ClientSessionCache: tls.NewLRUClientSessionCache(1),
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &certificate, nil },
	}
}

var tlsVersions = []uint16{tls.VersionTLS12, tls.VersionTLS13}

func TestOnlyClientsOfTheCAAreAdmitted(t *testing.T) {
	t.Parallel()
	ca := testkit.NewCA(t)
	r := frameMode.start(t, func(r *rig) { r.config.GetClientCAs = func() *x509.CertPool { return ca.Pool } })
	for _, port := range []string{r.main, r.web} {
		for _, version := range tlsVersions {
			for name, certificate := range map[string]tls.Certificate{"no": {}, "a stranger's": testkit.NewCA(t).IssueClient(t, "a")} {
				handedOver := testkit.ClientPeer(t, dialTCP(t, port))
				wantFailure(t, handedOver.Do(testkit.CallFields(testkit.EchoMethod), hello))
				handedOver.Sync()
				for _, conn := range []net.Conn{dialTCP(t, port), handedOver.Conn} {
					if _, err := getOverTLS(t, conn, showing(certificate, version)); err == nil {
						t.Errorf("%s certificate was admitted", name)
					}
				}
			}
		}
		plain := exchange(t, dialTCP(t, port), rawGet("/"))
		wantEqual(t, "status in plaintext", plain.StatusCode, http.StatusForbidden)
		wantText(t, plain.body, "TLS_CLIENT_CA_FILE")
	}
	wantEqual(t, "requests at the backend", r.backend.Counts().Calls+r.backend.Counts().Requests, 0)
	testkit.Eventually(t, "a warning", func() bool { return r.logs.FilterMessageSnippet("TLS handshake").Len() > 0 })
	for _, version := range tlsVersions {
		conn := tls.Client(dialTCP(t, r.main), showing(ca.IssueClient(t, "ingress"), version))
		wantEqual(t, "statuses", statuses(testkit.ClientPeer(t, conn)), "0 200")
	}
}

func TestClientsResumeSessionsUntilTheCAChanges(t *testing.T) {
	t.Parallel()
	ca := testkit.NewCA(t)
	var roots atomic.Pointer[x509.CertPool]
	r := frameMode.start(t, func(r *rig) { r.config.GetClientCAs = roots.Load })
	for _, version := range tlsVersions {
		roots.Store(ca.Pool)
		config := showing(ca.IssueClient(t, "ingress"), version)
		handedOver := r.peer()
		wantFailure(t, handedOver.Do(testkit.CallFields(testkit.EchoMethod), hello))
		handedOver.Sync()
		var resumed []bool
		for _, conn := range []net.Conn{dialTCP(t, r.main), dialTCP(t, r.main), dialTCP(t, r.web), handedOver.Conn} {
			state, err := getOverTLS(t, conn, config)
			testkit.Check(t, err)
			resumed = append(resumed, state.DidResume)
		}
		wantList(t, "resumed", resumed, false, true, true, true)

		for _, other := range []*x509.CertPool{testkit.NewCA(t).Pool, nil} {
			roots.Store(other)
			if _, err := getOverTLS(t, dialTCP(t, r.main), config); err == nil {
				t.Errorf("%s: a session outlived its CA", tls.VersionName(version))
			}
		}
	}
}

func TestBackendSessionsAreResumedUntilTheConfigChanges(t *testing.T) {
	t.Parallel()
	for _, version := range tlsVersions {
		var config atomic.Pointer[tls.Config]
		handshakes := make(chan tls.ConnectionState, 100)
		r := backendTLS.start(t, func(r *rig) {
			config.Store(&tls.Config{RootCAs: r.ca.Pool, Certificates: []tls.Certificate{r.ca.IssueClient(t, "first")}})
			r.config.GetBackendTLS = config.Load
			r.serverTLS.MaxVersion, r.serverTLS.ClientAuth, r.serverTLS.ClientCAs = version, tls.RequireAndVerifyClientCert, r.ca.Pool
			r.serverTLS.VerifyConnection = func(state tls.ConnectionState) error {
				handshakes <- state
				return nil
			}
		})
		// Each request here costs a connection, whose handshake is the latest.
		r.backend.HandleWeb("/once", func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Connection", "close") })
		once := func() int { return exchange(t, dialTCP(t, r.web), rawGet("/once")).StatusCode }
		wantResumed := func(name string) {
			t.Helper()
			state := testkit.Receive(t, "a handshake", handshakes)
			for len(handshakes) > 0 {
				state = <-handshakes
			}
			wantEqual(t, "client", state.PeerCertificates[0].Subject.CommonName, name)
			wantEqual(t, "resumed", state.DidResume, true)
		}
		wantList(t, "statuses", []int{once(), once()}, http.StatusOK, http.StatusOK)
		wantResumed("first")
		wantEcho(t, r.peer())
		wantResumed("first")

		config.Store(&tls.Config{RootCAs: r.ca.Pool, Certificates: []tls.Certificate{r.ca.IssueClient(t, "second")}})
		wantList(t, "statuses", []int{once(), once()}, http.StatusOK, http.StatusOK)
		wantResumed("second")

		config.Store(&tls.Config{RootCAs: testkit.NewCA(t).Pool, Certificates: config.Load().Certificates})
		wantEqual(t, "status under another CA", once(), http.StatusServiceUnavailable)
	}
}

func TestBackendWithANegativeSerialNumberNeedNotBeVerified(t *testing.T) {
	t.Parallel()
	r := backendTLS.start(t, func(r *rig) {
		// Go makes no such certificate, so set the sign bit of one that it made.
		certificate := &r.serverTLS.Certificates[0]
		der := slices.Clone(certificate.Certificate[0])
		const serialAt = 15 // after two SEQUENCE headers, the version and the INTEGER's header
		der[serialAt] = 0x80
		leaf, err := x509.ParseCertificate(der)
		testkit.Check(t, err)
		wantEqual(t, "the serial number's sign", leaf.SerialNumber.Sign(), -1)
		*certificate = tls.Certificate{Certificate: [][]byte{der}, PrivateKey: certificate.PrivateKey}
		r.config.BackendTLS = &tls.Config{InsecureSkipVerify: true}
	})
	r.wantServing()
}
