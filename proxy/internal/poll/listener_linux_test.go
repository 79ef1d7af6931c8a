package poll

import (
	"errors"
	"io"
	"net"
	"syscall"
	"testing"
	"time"

	"github.com/splitproxy/splitproxy/internal/testkit"
)

func listenOn(t *testing.T, address string) net.Listener {
	inner, err := net.Listen("tcp", address)
	if err != nil {
		t.Skipf("cannot listen on %s: %v", address, err)
	}
	t.Cleanup(func() { _ = inner.Close() })
	return inner
}

func dial(t *testing.T, listener net.Listener) net.Conn {
	client, err := net.Dial("tcp", listener.Addr().String())
	testkit.Check(t, err)
	t.Cleanup(func() { _ = client.Close() })
	_, err = client.Write([]byte{1}) // or it would be accepted only after a second
	testkit.Check(t, err)
	return client
}

// serve accepts until the test ends.
func serve(t *testing.T, inner net.Listener) (port Port, next func() *descriptor) {
	port, accepted := Listen(inner), make(chan Conn, 4)
	t.Cleanup(func() { _ = port.Close() })
	go func() { _ = port.Accept(func(conn Conn) { accepted <- conn }) }()
	return port, func() *descriptor {
		conn := testkit.Receive(t, "a connection", accepted)
		t.Cleanup(func() { conn.Shut(false) })
		return conn.(*descriptor)
	}
}

// Only keepalive finds a client that has vanished from an idle connection. The
// first connection is queued before the listener has its options.
func TestAcceptedConnectionsHaveKeepaliveAndNoDelay(t *testing.T) {
	inner := listenOn(t, "127.0.0.1:0")
	dial(t, inner)
	_, next := serve(t, inner)
	queued := next()
	time.AfterFunc(20*time.Millisecond, func() { dial(t, inner) })
	for _, conn := range []*descriptor{queued, next()} {
		fd := int(conn.fd)
		on, _ := syscall.GetsockoptInt(fd, syscall.SOL_SOCKET, syscall.SO_KEEPALIVE)
		idle, _ := syscall.GetsockoptInt(fd, syscall.IPPROTO_TCP, syscall.TCP_KEEPIDLE)
		noDelay, _ := syscall.GetsockoptInt(fd, syscall.IPPROTO_TCP, syscall.TCP_NODELAY)
		if on != 1 || idle != 15 || noDelay != 1 {
			t.Errorf("keepalive is %d, after %d s, and TCP_NODELAY is %d; want 1, 15 and 1", on, idle, noDelay)
		}
	}
}

func TestAcceptedConnectionKnowsBothAddresses(t *testing.T) {
	for _, address := range []string{"127.0.0.1:0", "[::1]:0"} {
		t.Run(address, func(t *testing.T) {
			inner := listenOn(t, address)
			_, next := serve(t, inner)
			client, conn := dial(t, inner), next()
			if conn.Remote().String() != client.LocalAddr().String() || conn.Local().String() != client.RemoteAddr().String() {
				t.Errorf("got %v to %v, want %v to %v", conn.Remote(), conn.Local(), client.LocalAddr(), client.RemoteAddr())
			}
		})
	}
}

func TestAcceptEndsWhoeverClosesTheListener(t *testing.T) {
	for _, behindItsBack := range []bool{false, true} {
		inner := listenOn(t, "127.0.0.1:0")
		l, closed := Listen(inner), io.Closer(inner)
		if !behindItsBack {
			closed = l
		}
		time.AfterFunc(20*time.Millisecond, func() { _ = closed.Close() })
		ended := make(chan error, 1)
		go func() { ended <- l.Accept(nil) }()
		if err := testkit.Receive(t, "Accept to end", ended); !errors.Is(err, net.ErrClosed) {
			t.Error(err)
		}
		_ = l.Close()
	}
}

func TestRefusingKeepsAPortThatTheKernelChose(t *testing.T) {
	inner := listenOn(t, "127.0.0.1:0")
	port, next := serve(t, inner)
	for range 2 {
		testkit.Check(t, port.Refuse(true))
		if _, err := net.Dial("tcp", inner.Addr().String()); !errors.Is(err, syscall.ECONNREFUSED) {
			t.Fatalf("a dial ended in %v, want a refusal", err)
		}
		testkit.Check(t, port.Refuse(false))
		dial(t, inner)
		next()
	}
}
