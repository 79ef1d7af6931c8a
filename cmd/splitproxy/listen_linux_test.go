package main

import (
	"net"
	"syscall"
	"testing"

	"github.com/splitproxy/splitproxy/internal/testkit"
)

// Nothing else finds a client that has vanished from an idle connection.
func TestAcceptedConnectionsInheritKeepalive(t *testing.T) {
	var listener net.Listener
	testkit.Check(t, listen(&listener, "test", "127.0.0.1:0"))
	defer func() { _ = listener.Close() }()
	client, err := net.Dial("tcp", listener.Addr().String())
	testkit.Check(t, err)
	defer func() { _ = client.Close() }()
	accepted, err := listener.Accept()
	testkit.Check(t, err)
	defer func() { _ = accepted.Close() }()

	raw, err := accepted.(*net.TCPConn).SyscallConn()
	testkit.Check(t, err)
	testkit.Check(t, raw.Control(func(fd uintptr) {
		on, _ := syscall.GetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_KEEPALIVE)
		idle, _ := syscall.GetsockoptInt(int(fd), syscall.IPPROTO_TCP, syscall.TCP_KEEPIDLE)
		if on != 1 || idle != 15 {
			t.Errorf("keepalive is %d, after %d s; want 1, after 15", on, idle)
		}
	}))
}
