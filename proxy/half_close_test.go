package proxy_test

import (
	"bufio"
	"crypto/sha1"
	"encoding/base64"
	"io"
	"net"
	"net/http"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/splitproxy/splitproxy/internal/testkit"
)

// tunnelEnd is either end of a tunnel.
type tunnelEnd interface {
	io.ReadWriter
	CloseWrite() error
}

// streamEnd is a client's end of a tunnel over HTTP/2.
type streamEnd struct {
	peer   *testkit.Peer
	stream *testkit.Stream
}

func (e streamEnd) Read(p []byte) (int, error) {
	s := e.stream
	e.peer.Until("DATA", func() bool { return len(s.Body) > 0 || s.Ended || s.Reset })
	n := copy(p, s.Body)
	switch s.Body = s.Body[n:]; {
	case n > 0:
		return n, nil
	case s.Ended:
		return 0, io.EOF
	}
	return 0, io.ErrUnexpectedEOF
}

func (e streamEnd) Write(p []byte) (int, error) {
	e.stream.Send(p, false)
	return len(p), nil
}

func (e streamEnd) CloseWrite() error {
	e.stream.Send(nil, true)
	return nil
}

// acceptTunnel plays the backend of a WebSocket, on a socket that it can half-close.
func acceptTunnel(t *testing.T, listener net.Listener) *net.TCPConn {
	t.Helper()
	testkit.Check(t, listener.(*net.TCPListener).SetDeadline(time.Now().Add(testkit.Patience)))
	conn, err := listener.Accept()
	testkit.Check(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	testkit.Check(t, conn.SetDeadline(time.Now().Add(testkit.Patience)))
	request, err := http.ReadRequest(bufio.NewReader(conn))
	testkit.Check(t, err)
	proof := sha1.Sum([]byte(request.Header.Get("Sec-WebSocket-Key") + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"))
	write(t, conn, strings.TrimSuffix(switchToWebSocket, "\r\n")+"Sec-WebSocket-Accept: "+base64.StdEncoding.EncodeToString(proof[:])+"\r\n\r\n")
	return conn.(*net.TCPConn)
}

func TestHalfClosedTunnelLivesWhileBytesFlow(t *testing.T) {
	t.Parallel()
	// This is longer than any wait for a silent peer to finish.
	const flowing = 6500 * time.Millisecond
	http1 := func(t *testing.T, conn net.Conn, listener net.Listener) (client, backend tunnelEnd) {
		write(t, conn, rawGet("/", "Connection: Upgrade", "Upgrade: websocket"))
		backend = acceptTunnel(t, listener)
		response, err := http.ReadResponse(bufio.NewReader(conn), nil)
		testkit.Check(t, err)
		wantEqual(t, "status", response.StatusCode, http.StatusSwitchingProtocols)
		return conn.(tunnelEnd), backend
	}
	http2 := func(t *testing.T, conn net.Conn, listener net.Listener) (client, backend tunnelEnd) {
		peer := testkit.ClientPeer(t, conn)
		stream := peer.Open(connectFields("/"), false)
		backend = acceptTunnel(t, listener)
		wantEqual(t, "status", stream.WaitHeaders().Headers.Get(":status"), "200")
		return streamEnd{peer, stream}, backend
	}
	tests := sideBySide{t: t}
	defer tests.Wait()
	for name, way := range map[string]struct {
		topology
		open func(*testing.T, net.Conn, net.Listener) (client, backend tunnelEnd)
	}{"http1": {frameMode, http1}, "http1 over TLS": {clientTLS, http1}, "http2": {frameMode, http2}} {
		for _, first := range []string{"client", "backend"} {
			tests.run(name+"/"+first+" ends first", func(t *testing.T) {
				listener := listen(t)
				r := way.start(t, func(r *rig) { r.config.Backend = listener.Addr().String() })
				receiver, sender := way.open(t, r.dial(r.main), listener)
				if first == "backend" {
					receiver, sender = sender, receiver
				}
				testkit.Check(t, receiver.CloseWrite())
				wantEOF(t, sender)
				for began := time.Now(); time.Since(began) < flowing; time.Sleep(moment) {
					_, err := io.WriteString(sender, "x")
					if err == nil {
						_, err = io.ReadFull(receiver, make([]byte, 1))
					}
					if err != nil {
						t.Fatalf("cut after %v: %v", time.Since(began), err)
					}
				}
				testkit.Check(t, sender.CloseWrite())
				wantEOF(t, receiver)
				r.waitMetric(0, "open_streams")
			})
		}
	}
}

// The proxy has written all, and only the kernel knows that bytes still flow.
func TestHalfClosedTunnelLivesWhileTheKernelDrains(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux says how much it has yet to deliver")
	}
	t.Parallel()
	const pieces, piece, pause = 80, 8 * kib, 100 * time.Millisecond
	listener := listen(t)
	r := frameMode.start(t, func(r *rig) { r.config.Backend = listener.Addr().String() })
	client := dialTCP(t, r.main)
	write(t, client, rawGet("/", "Connection: Upgrade", "Upgrade: websocket"))
	backend := acceptTunnel(t, listener)
	reader := bufio.NewReader(client)
	_, err := http.ReadResponse(reader, nil)
	testkit.Check(t, err)
	go func() {
		_, _ = client.Write(make([]byte, pieces*piece))
		_ = client.CloseWrite()
	}()
	for range pieces {
		time.Sleep(pause)
		_, err := io.ReadFull(backend, make([]byte, piece))
		testkit.Check(t, err)
	}
	_, err = io.WriteString(backend, "done")
	testkit.Check(t, err)
	wantNext(t, reader, "done")
}

// A request may be silent for twice as long, so it outlives a tunnel that fell
// silent after it.
func TestSilentHalfClosedTunnelEndsBeforeARequest(t *testing.T) {
	t.Parallel()
	r, backend := frameMode.startWire(t)
	silentAfter := func(reply string) string {
		return backend.script(func(w wire, _ testkit.HTTP1) {
			w.send(reply)
			<-t.Context().Done()
		})
	}
	request := r.wire(r.web).send(rawGet(silentAfter(okHead + inChunks)))
	request.head(t)
	tunnel := r.wire(r.web).send(rawGet(silentAfter(switchToTCP), "Connection: Upgrade", "Upgrade: tcp"))
	tunnel.head(t)
	request.closeWrite()
	time.Sleep(moment)
	tunnel.closeWrite()
	tunnel.wantEnd(t)
	r.waitMetric(1, "open_streams")
	time.Sleep(moment)
	wantEqual(t, "open requests", r.metric("open_streams"), 1)
}
