package backend

import (
	"syscall"

	"golang.org/x/sys/unix"
)

// A server's kernel sizes its send buffer in segments, so with loopback's a stalled
// download costs it megabytes. With smallSegment it costs what it does over Ethernet,
// and a request is still one segment, which needs no acknowledgement of its own.
const smallSegment = 15_000

// tuneSource also leaves the choice of a port to connect. bind would pass over every
// port in TIME_WAIT, and run out at 500 connections a second.
func tuneSource(fd int, smallSegments bool) {
	if smallSegments {
		_ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_MAXSEG, smallSegment)
	}
	_ = unix.SetsockoptInt(fd, unix.IPPROTO_IP, unix.IP_BIND_ADDRESS_NO_PORT, 1)
}

// KnocksUnseen reports whether a server on TCP never learns of a Knock.
const KnocksUnseen = true

// stopShort holds back the last packet of the TCP handshake, and has the close send
// a reset in its place. The server's kernel then has nothing for it to accept.
func stopShort(_, _ string, raw syscall.RawConn) error {
	return raw.Control(func(fd uintptr) {
		_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_DEFER_ACCEPT, 1)
		_ = unix.SetsockoptLinger(int(fd), unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1})
	})
}
