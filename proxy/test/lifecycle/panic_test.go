package lifecycle_test

import (
	"crypto/tls"
	"io"
	"net"
	"sync/atomic"
	"testing"

	"github.com/splitproxy/splitproxy/internal/testkit"
	"github.com/splitproxy/splitproxy/internal/testkit/rig"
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

func (c faultyConn) Close() error {
	err := c.TCPConn.Close()
	if c.failing.CompareAndSwap("Close", "") {
		panic("a faulty Close")
	}
	return err
}

func wantPanicLogged(r *rig.Rig, text string) {
	r.T.Helper()
	r.WaitMetric(0, "open_connections")
	r.WaitMetric(0, "open_streams")
	r.WaitOpen(0)
	lines := r.LogLines("a fault in splitproxy ended a connection")
	if len(lines) != 1 {
		r.T.Fatalf("got %q, want one line about the panic", lines)
	}
	rig.WantText(r.T, lines[0], text, "panic_test.go")
}

func TestAPanicEndsOnlyItsConnection(t *testing.T) {
	t.Parallel()
	// Each scene returns a connection, and bytes that make the proxy read and write.
	scenes := map[string]func(r *rig.Rig, addr string) (net.Conn, string){
		"first bytes": func(r *rig.Rig, addr string) (net.Conn, string) { return r.Dial(addr), rig.RawGet("/") },
		"open streams": func(r *rig.Rig, addr string) (net.Conn, string) {
			peer := testkit.ClientPeer(r.T, r.Dial(addr, "h2"))
			peer.Open(testkit.CallFields(testkit.WatchMethod), true).WaitHeaders()
			peer.Open(testkit.WebFields("GET", testkit.WatchPath), true).WaitHeaders()
			return peer.Conn, "\x00\x00\x08\x06\x00\x00\x00\x00\x00a ping.."
		},
		"an upload": func(r *rig.Rig, addr string) (net.Conn, string) {
			conn := r.Dial(addr)
			rig.Write(r.T, conn, "POST /echo HTTP/1.1\r\nHost: app.test\r\nContent-Length: 2\r\n\r\na")
			r.WaitOpen(1)
			return conn, "b"
		},
	}
	for name, begin := range scenes {
		for _, method := range []string{"Read", "Write"} {
			for _, top := range []rig.Topology{rig.FrameMode, rig.MessageMode, rig.ClientTLS} {
				t.Run(name+"/"+method+"/"+top.Name, func(t *testing.T) {
					t.Parallel()
					r := top.Start(t)
					listener, served := faultyListener{rig.Listen(t), new(atomic.Value)}, make(chan error, 1)
					go func() { served <- r.Proxy.Serve(listener, nil) }()
					conn, rest := begin(r, listener.Addr().String())
					listener.failing.Store(method)
					_, _ = io.WriteString(conn, rest)
					_, _ = io.Copy(io.Discard, conn)
					_ = conn.Close()
					wantPanicLogged(r, "a faulty "+method)
					r.WantServing()
					_ = listener.Close()
					_ = testkit.Receive(t, "Serve to return", served)
				})
			}
		}
	}
}

func TestAPanicAtTheCloseEndsOnlyItsConnection(t *testing.T) {
	t.Parallel()
	r := rig.FrameMode.Start(t)
	listener, served := faultyListener{rig.Listen(t), new(atomic.Value)}, make(chan error, 1)
	listener.failing.Store("Close")
	go func() { served <- r.Proxy.Serve(listener, nil) }()
	conn := r.Dial(listener.Addr().String())
	r.WaitMetric(1, "open_connections")
	_ = conn.Close()
	wantPanicLogged(r, "a faulty Close")
	r.WantServing()
	_ = listener.Close()
	_ = testkit.Receive(t, "Serve to return", served)
}

func TestAPanicInGetCertificateEndsOnlyItsConnection(t *testing.T) {
	t.Parallel()
	r := rig.FrameMode.Start(t, func(r *rig.Rig) {
		r.Config.GetCertificate = func(*tls.ClientHelloInfo) (*tls.Certificate, error) { panic("a faulty callback") }
	})
	if tls.Client(rig.DialTCP(t, r.Main), &tls.Config{ServerName: "localhost"}).Handshake() == nil {
		t.Fatal("the handshake succeeded")
	}
	wantPanicLogged(r, "a faulty callback")
	r.WantServing()
}
