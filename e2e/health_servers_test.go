package e2e

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/soheilhy/cmux"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"

	"github.com/splitproxy/splitproxy/e2e/internal/harness"
	"github.com/splitproxy/splitproxy/internal/oneport"
	"github.com/splitproxy/splitproxy/internal/testkit"
)

// probed is a real server, and what probing has cost it.
type probed struct {
	addr string
	stop func()
	// errors returns its log. handshakes counts those begun, or in nginx the requests.
	errors     func() string
	handshakes func() int
}

// serverKind starts a server, with TLS unless config is nil. Each web server asks
// for credentials.
type serverKind func(t *testing.T, config *serverTLS) probed

type serverTLS struct {
	cert     tls.Certificate
	clientCA *testkit.CA // nil to ask for no certificate
	version  uint16      // the highest
}

var serverKinds = map[string]serverKind{
	"net/http":               goServer(netHTTP(func(s *http.Server) { s.Protocols.SetHTTP1(true) })),
	"net/http with HTTP/2":   goServer(netHTTP(func(s *http.Server) { s.Protocols = nil })),
	"net/http, only HTTP/2":  goServer(netHTTP(func(s *http.Server) { s.Protocols.SetHTTP2(true); s.Protocols.SetUnencryptedHTTP2(true) })),
	"net/http, no keepalive": goServer(netHTTP(func(s *http.Server) { s.Protocols.SetHTTP1(true); s.SetKeepAlivesEnabled(false) })),
	"grpc-go":                goServer(grpcGo),
	"cmux":                   goServer(plainCmux),
	"Argo CD":                goServer(likeArgoCD),
	"nginx":                  nginxServer(false),
	"nginx with HTTP/2":      nginxServer(true),
}

type lockedText struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *lockedText) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *lockedText) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

type serveFunc func(listener net.Listener, config *tls.Config, errorLog io.Writer) (stop func())

func goServer(serve serveFunc) serverKind {
	return func(t *testing.T, secure *serverTLS) probed {
		listener := testkit.Listen(t, "")
		var handshakes atomic.Int64
		var config *tls.Config
		if secure != nil {
			config = &tls.Config{Certificates: []tls.Certificate{secure.cert}, MaxVersion: secure.version}
			config.GetConfigForClient = func(*tls.ClientHelloInfo) (*tls.Config, error) {
				handshakes.Add(1)
				return nil, nil
			}
			if secure.clientCA != nil {
				config.ClientAuth, config.ClientCAs = tls.RequireAndVerifyClientCert, secure.clientCA.Pool
			}
		}
		errorLog := new(lockedText)
		stop := sync.OnceFunc(serve(listener, config, errorLog))
		t.Cleanup(stop)
		return probed{listener.Addr().String(), stop, errorLog.String, func() int { return int(handshakes.Load()) }}
	}
}

func signIn(errorLog io.Writer) *http.Server {
	return &http.Server{ErrorLog: log.New(errorLog, "", 0), Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, "sign in", http.StatusUnauthorized)
	})}
}

func netHTTP(adjust func(*http.Server)) serveFunc {
	return func(listener net.Listener, config *tls.Config, errorLog io.Writer) func() {
		server := signIn(errorLog)
		server.TLSConfig, server.Protocols = config, new(http.Protocols)
		adjust(server)
		if config == nil {
			go func() { _ = server.Serve(listener) }()
		} else {
			go func() { _ = server.ServeTLS(listener, "", "") }()
		}
		return func() { _ = server.Close() }
	}
}

// loggingCredentials reports what grpc-go would write to its one global log.
type loggingCredentials struct {
	credentials.TransportCredentials
	errorLog io.Writer
}

func (c loggingCredentials) ServerHandshake(raw net.Conn) (conn net.Conn, info credentials.AuthInfo, err error) {
	if conn, info, err = c.TransportCredentials.ServerHandshake(raw); err != nil {
		_, _ = fmt.Fprintln(c.errorLog, err)
	}
	return conn, info, err
}

func grpcGo(listener net.Listener, config *tls.Config, errorLog io.Writer) func() {
	var options []grpc.ServerOption
	if config != nil {
		options = append(options, grpc.Creds(loggingCredentials{credentials.NewTLS(config), errorLog}))
	}
	server := grpc.NewServer(options...)
	go func() { _ = server.Serve(listener) }()
	return server.GracefulStop // which waits for every connection, a probe's too
}

func plainCmux(listener net.Listener, config *tls.Config, errorLog io.Writer) func() {
	if config != nil {
		config.NextProtos = []string{"http/1.1", "h2"}
		listener = tls.NewListener(listener, config)
	}
	return oneport.Start(listener, grpc.NewServer(), signIn(errorLog)).Close
}

// likeArgoCD, with TLS on, still takes plaintext HTTP/1 and redirects it.
func likeArgoCD(listener net.Listener, config *tls.Config, errorLog io.Writer) func() {
	if config == nil {
		return plainCmux(listener, nil, errorLog)
	}
	mux := cmux.New(listener)
	plain, secure := mux.Match(cmux.HTTP1Fast("PATCH")), mux.Match(cmux.Any())
	redirect := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		http.Redirect(w, r, "https://"+r.Host+r.URL.RequestURI(), http.StatusTemporaryRedirect)
	})}
	stop := plainCmux(secure, config, errorLog)
	go func() { _ = redirect.Serve(plain) }()
	go func() { _ = mux.Serve() }()
	return func() {
		mux.Close()
		_ = redirect.Close()
		stop()
	}
}

// nginxBackend fills in testdata/nginx-backend.conf.
type nginxBackend struct {
	Dir, Listen, CertFile, KeyFile, ClientCAFile string
	HTTP2, IsRoot                                bool
}

func nginxServer(http2 bool) serverKind {
	return func(t *testing.T, secure *serverTLS) probed {
		nginx := testkit.Program(t, "nginx", "nginx-light")
		config := nginxBackend{Dir: t.TempDir(), Listen: freeAddr(t), HTTP2: http2, IsRoot: os.Geteuid() == 0}
		if secure != nil {
			config.CertFile, config.KeyFile = testkit.WritePair(t, config.Dir, secure.cert)
			if secure.clientCA != nil {
				config.ClientCAFile = secure.clientCA.File(t)
			}
		}
		p := harness.StartNginx(t, nginx, config.Dir, render(t, "nginx-backend.conf", config))
		p.Until("its pid file, which follows its ports", func() bool {
			_, err := os.Stat(filepath.Join(config.Dir, "nginx.pid"))
			return !errors.Is(err, os.ErrNotExist)
		})
		read := func(name string) string {
			text, err := os.ReadFile(filepath.Join(config.Dir, name))
			testkit.Check(t, err)
			return string(text)
		}
		return probed{
			addr: config.Listen, stop: p.Kill,
			handshakes: func() int { return strings.Count(read("connections.log"), "\n") },
			errors: func() (text string) {
				for line := range strings.Lines(p.Output()) {
					if !strings.Contains(line, "[notice]") && !strings.Contains(line, "is deprecated") {
						text += line
					}
				}
				return text + read("refused.log")
			},
		}
	}
}
