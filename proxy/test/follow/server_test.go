package follow_test

import (
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/soheilhy/cmux"

	"github.com/splitproxy/splitproxy/internal/testkit"
	"github.com/splitproxy/splitproxy/internal/testkit/rig"
)

// server takes web and gRPC in plaintext and, if it has a config, over TLS. Each
// reply says how its request arrived.
type server struct {
	t      testing.TB
	addr   string
	stop   func()
	hellos atomic.Int32

	noKeepAlive bool
}

func startServer(t testing.TB, config *tls.Config) *server {
	s := &server{t: t, addr: testkit.ReserveAddr(t)}
	s.start(config)
	return s
}

func (s *server) start(config *tls.Config) {
	listener := testkit.Listen(s.t, s.addr)
	s.addr = listener.Addr().String()
	web := &http.Server{Handler: http.HandlerFunc(describe), Protocols: rig.OnlyHTTP2(), ErrorLog: log.New(io.Discard, "", 0)}
	web.Protocols.SetHTTP1(true)
	web.SetKeepAlivesEnabled(!s.noKeepAlive)
	accepted := &closingListener{Listener: listener}
	mux := cmux.New(accepted)
	if config != nil {
		config = config.Clone()
		config.NextProtos = []string{"http/1.1", "h2"}
		config.GetConfigForClient = func(*tls.ClientHelloInfo) (*tls.Config, error) { s.hellos.Add(1); return nil, nil }
		secure := tls.NewListener(mux.Match(cmux.TLS()), config)
		go func() { _ = web.Serve(secure) }()
	}
	plain := mux.Match(cmux.Any())
	go func() { _ = web.Serve(plain) }()
	go func() { _ = mux.Serve() }()
	s.stop = func() {
		_ = accepted.Close()
		mux.Close()
		_ = web.Close()
	}
	s.t.Cleanup(s.stop)
}

func (s *server) restart(config *tls.Config) {
	s.stop()
	s.start(config)
}

func describe(w http.ResponseWriter, r *http.Request) {
	_, _ = io.Copy(io.Discard, r.Body)
	host, _, _ := net.SplitHostPort(r.RemoteAddr)
	w.Header().Set("Peer", host)
	w.Header().Set("Secure", fmt.Sprint(r.TLS != nil)) // over HTTP/2, only if :scheme is https too
	if strings.HasPrefix(r.Header.Get("Content-Type"), "application/grpc") {
		w.Header().Set("Content-Type", "application/grpc")
		w.Header().Set(http.TrailerPrefix+"Grpc-Status", "0")
		_, _ = w.Write(rig.Hello)
	}
}

// followed is an option that has the proxy follow s.
func (s *server) followed(r *rig.Rig) { r.Config.Backend, r.Config.FollowBackend = s.addr, true }

// eachWay returns a header of the replies to a web request, a call and a
// translated call, each on a connection from dial.
func eachWay(t testing.TB, header string, dial func(protocols ...string) net.Conn) []string {
	t.Helper()
	peer := testkit.ClientPeer(t, dial("h2"))
	call := peer.Do(testkit.CallFields(testkit.EchoMethod), rig.Hello)
	rig.WantStatus(t, call, "0")
	translated := peer.Do(testkit.WebFields("POST", testkit.EchoMethod, "content-type", rig.WebBinary), rig.Hello)
	page := rig.Exchange(t, dial("http/1.1"), rig.RawGet("/"))
	return []string{page.Header.Get(header), call.Headers.Get(header), translated.Headers.Get(header)}
}

func wantEachWay(t testing.TB, header, want string, dial func(protocols ...string) net.Conn) {
	t.Helper()
	rig.WantList(t, header, eachWay(t, header, dial), want, want, want)
}

// closingListener takes its connections with it, as a process does.
type closingListener struct {
	net.Listener
	mu     sync.Mutex
	conns  []net.Conn
	closed bool
}

func (l *closingListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	l.mu.Lock()
	defer l.mu.Unlock()
	if err == nil && l.closed {
		_ = conn.Close()
	} else if err == nil {
		l.conns = append(l.conns, conn)
	}
	return conn, err
}

func (l *closingListener) Close() error {
	err := l.Listener.Close()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closed = true
	for _, conn := range l.conns {
		_ = conn.Close()
	}
	return err
}
