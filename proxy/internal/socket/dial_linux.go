package socket

import (
	"encoding/binary"
	"net/netip"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A server's kernel sizes its send buffer in segments, so with loopback's a stalled
// download costs it megabytes. With smallSegment it costs what it does over Ethernet,
// and a request is still one segment, which needs no acknowledgement of its own.
const smallSegment = 15_000

// PrepareDial also leaves the choice of a port to connect. bind would pass over every
// port in TIME_WAIT, and run out at 500 connections a second.
func PrepareDial(fd uintptr, largeSegments bool) {
	if !largeSegments {
		setOption(fd, unix.IPPROTO_TCP, unix.TCP_MAXSEG, smallSegment)
	}
	setOption(fd, unix.IPPROTO_IP, unix.IP_BIND_ADDRESS_NO_PORT, 1)
	StartSmall(fd)
}

// StopShort holds back the last packet of the TCP handshake, and has the close send
// a reset in its place. The server's kernel then has nothing for it to accept.
func StopShort(fd uintptr) {
	setOption(fd, unix.IPPROTO_TCP, unix.TCP_DEFER_ACCEPT, 1)
	setOption(fd, unix.SOL_SOCKET, unix.SO_LINGER, 1)
}

// Answers is a connect that stops short, at half the cost of package net's. It works only
// on IPv4's loopback, where the answer comes within the call, so false proves nothing.
func Answers(address string) bool {
	at, _ := netip.ParseAddrPort(address)
	if !at.Addr().Is4() || !at.Addr().IsLoopback() {
		return false
	}
	fd, _, errno := syscall.RawSyscall(unix.SYS_SOCKET, unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if errno != 0 {
		return false
	}
	StopShort(fd)
	to := unix.RawSockaddrInet4{Family: unix.AF_INET, Addr: at.Addr().As4()}
	binary.BigEndian.PutUint16((*[2]byte)(unsafe.Pointer(&to.Port))[:], at.Port())
	for range 2 { // the second call tells how the first has ended
		_, _, errno = syscall.RawSyscall(unix.SYS_CONNECT, fd, uintptr(unsafe.Pointer(&to)), unsafe.Sizeof(to))
	}
	_, _, _ = syscall.RawSyscall(unix.SYS_CLOSE, fd, 0, 0)
	return errno == 0
}
