package testkit

import (
	"net/netip"
	"syscall"
)

// park binds a TCP address without listening. Connections to it are refused, and
// no other test's listener can be given the port and receive them.
func park(addr string) (unpark func()) {
	tcp, err := netip.ParseAddrPort(addr)
	if err != nil {
		return func() {}
	}
	syscall.ForkLock.RLock() // or a child process could inherit the socket
	defer syscall.ForkLock.RUnlock()
	fd, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
	if err != nil {
		return func() {}
	}
	syscall.CloseOnExec(fd)
	_ = syscall.SetsockoptInt(fd, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1)
	_ = syscall.Bind(fd, &syscall.SockaddrInet4{Port: int(tcp.Port()), Addr: tcp.Addr().As4()})
	return func() { _ = syscall.Close(fd) }
}
