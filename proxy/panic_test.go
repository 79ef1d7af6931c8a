package proxy_test

import (
	"crypto/tls"
	"io"
	"net"
	"sync/atomic"
	"testing"

	"github.com/splitproxy/splitproxy/internal/testkit"
)

// faultyListener's connections panic in the method that failing names.
type faultyListener struct {
	net.Listener
	failing *atomic.Value
}

type faultyConn struct {
	*net.TCPConn
	failing *atomic.Value
}

func (l faultyListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return faultyConn{conn.(*net.TCPConn), l.failing}, nil
}

func (c faultyConn) Read(p []byte) (int, error) {
	n, err := c.TCPConn.Read(p)
	if c.failing.Load() == "Read" {
		panic("a faulty Read")
	}
	return n, err
}

func (c faultyConn) Write(p []byte) (int, error) {
	if c.failing.Load() == "Write" {
		panic("a faulty Write")
	}
	return c.TCPConn.Write(p)
}

func (r *rig) wantPanicLogged(text string) {
	r.t.Helper()
	r.waitMetric(0, "open_connections")
	r.waitMetric(0, "open_streams")
	r.waitOpen(0)
	lines := r.logLines("a fault in splitproxy ended a connection")
	if len(lines) != 1 {
		r.t.Fatalf("got %q, want one line about the panic", lines)
	}
	wantText(r.t, lines[0], text, "panic_test.go")
}

func TestAPanicEndsOnlyItsConnection(t *testing.T) {
	t.Parallel()
	// Each scene returns a connection, and bytes that make the proxy read and write.
	scenes := map[string]func(r *rig, addr string) (net.Conn, string){
		"first bytes": func(r *rig, addr string) (net.Conn, string) { return r.dial(addr), rawGet("/") },
		"open streams": func(r *rig, addr string) (net.Conn, string) {
			peer := testkit.ClientPeer(r.t, r.dial(addr, "h2"))
			peer.Open(testkit.CallFields(testkit.WatchMethod), true).WaitHeaders()
			peer.Open(testkit.WebFields("GET", testkit.WatchPath), true).WaitHeaders()
			return peer.Conn, "\x00\x00\x08\x06\x00\x00\x00\x00\x00a ping.."
		},
		"an upload": func(r *rig, addr string) (net.Conn, string) {
			conn := r.dial(addr)
			write(r.t, conn, "POST /echo HTTP/1.1\r\nHost: app.test\r\nContent-Length: 2\r\n\r\na")
			r.waitOpen(1)
			return conn, "b"
		},
	}
	for name, begin := range scenes {
		for _, method := range []string{"Read", "Write"} {
			for _, top := range []topology{frameMode, messageMode, clientTLS} {
				t.Run(name+"/"+method+"/"+top.name, func(t *testing.T) {
					t.Parallel()
					r := top.start(t)
					listener, served := faultyListener{listen(t), new(atomic.Value)}, make(chan error, 1)
					go func() { served <- r.proxy.Serve(listener, nil) }()
					conn, rest := begin(r, listener.Addr().String())
					listener.failing.Store(method)
					_, _ = io.WriteString(conn, rest)
					_, _ = io.Copy(io.Discard, conn)
					_ = conn.Close()
					r.wantPanicLogged("a faulty " + method)
					r.wantServing()
					_ = listener.Close()
					_ = testkit.Receive(t, "Serve to return", served)
				})
			}
		}
	}
}

func TestAPanicInGetCertificateEndsOnlyItsConnection(t *testing.T) {
	t.Parallel()
	r := frameMode.start(t, func(r *rig) {
		r.config.GetCertificate = func(*tls.ClientHelloInfo) (*tls.Certificate, error) { panic("a faulty callback") }
	})
	if tls.Client(dialTCP(t, r.main), &tls.Config{ServerName: "localhost"}).Handshake() == nil {
		t.Fatal("the handshake succeeded")
	}
	r.wantPanicLogged("a faulty callback")
	r.wantServing()
}
