package proxy_test

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"testing"

	"golang.org/x/net/netutil"

	"github.com/splitproxy/splitproxy/internal/testkit"
)

// halfClosingListener wraps its connections, and passes CloseWrite on.
type halfClosingListener struct{ net.Listener }

type halfClosingConn struct{ net.Conn }

func (l halfClosingListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return halfClosingConn{conn}, nil
}

func (c halfClosingConn) CloseWrite() error { return c.Conn.(*net.TCPConn).CloseWrite() }

// overWrappedListeners runs test with a wrapped listener as the rig's main port.
func overWrappedListeners(t *testing.T, test func(t *testing.T, r *rig, halfCloses bool)) {
	t.Parallel()
	tests := sideBySide{t: t}
	defer tests.Wait()
	for name, wrap := range map[string]func(net.Listener) net.Listener{
		"with CloseWrite": func(l net.Listener) net.Listener { return halfClosingListener{l} },
		"LimitListener":   func(l net.Listener) net.Listener { return netutil.LimitListener(l, 100) },
	} {
		for _, top := range []topology{frameMode, clientTLS} {
			tests.run(name+"/"+top.name, func(t *testing.T) {
				r := top.start(t)
				listener, served := wrap(listen(t)), make(chan error, 1)
				go func() { served <- r.proxy.Serve(listener, nil) }()
				t.Cleanup(func() {
					_ = listener.Close()
					_ = testkit.Receive(t, "Serve to return", served)
				})
				r.main = listener.Addr().String()
				_, halfCloses := listener.(halfClosingListener)
				test(t, r, halfCloses)
			})
		}
	}
}

func TestRule6HoldsOnAWrappedListener(t *testing.T) {
	overWrappedListeners(t, func(t *testing.T, r *rig, halfCloses bool) {
		r.backend.HandleWeb("/upload", refuseUpload)
		conn := r.dial(r.main)
		write(t, conn, "POST /upload HTTP/1.1\r\nHost: app.test\r\nContent-Length: 100000000\r\n\r\n"+padding(64*kib))
		reader := bufio.NewReader(conn)
		got, err := readAll(http.ReadResponse(reader, nil))
		testkit.Check(t, err)
		wantEqual(t, "status", got.StatusCode, http.StatusRequestEntityTooLarge)
		if halfCloses {
			wantEOF(t, reader)
		}
		// This is more than the kernel would buffer for a socket that nobody reads.
		_, err = io.Copy(conn, noise(12*mib))
		testkit.Check(t, err)
		testkit.Check(t, conn.Close())
		r.waitMetric(0, "open_connections")
	})
}

func TestWrappedListenerServesEveryProtocol(t *testing.T) {
	overWrappedListeners(t, func(t *testing.T, r *rig, _ bool) {
		peer := r.peer()
		body := testkit.Message(noiseBytes(mib))
		wantEqual(t, "echo is identical", string(peer.Do(testkit.CallFields(testkit.EchoMethod), body).Body) == string(body), true)
		wantEqual(t, "target after a handover", decodeSeen(t, exchange(t, peer.Conn, rawGet("/crossed")).body).Target, "/crossed")
		wantSocketEcho(t, r.openSocket(r.main))

		// Only the connection's end tells an HTTP/1.0 client that it has the whole body.
		r.backend.HandleWeb("/unframed", func(w http.ResponseWriter, _ *http.Request) { flush(w, "whole") })
		wantEqual(t, "body", exchange(t, r.dial(r.main), "GET /unframed HTTP/1.0\r\nHost: app.test\r\n\r\n").body, "whole")
	})
}
