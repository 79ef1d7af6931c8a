//go:build !linux

package socket

import (
	"errors"
	"net"
	"runtime"
	"syscall"
	"time"
)

// Listen returns inner. Only Linux has workers, so each connection gets a loner.
func Listen(inner net.Listener) net.Listener { return inner }

// Adopt returns conn.
func Adopt(conn net.Conn) net.Conn { return conn }

func read(fd uintptr, p []byte) (int, syscall.Errno) { return withErrno(syscall.Read(int(fd), p)) }

func write(fd uintptr, p []byte, _ bool) (int, syscall.Errno) {
	return withErrno(syscall.Write(int(fd), p))
}

func withErrno(n int, err error) (int, syscall.Errno) {
	errno, _ := errors.AsType[syscall.Errno](err)
	return n, errno
}

func shutDown(fd uintptr) { _ = syscall.Shutdown(int(fd), syscall.SHUT_WR) }

func isQuiet(fd uintptr) bool {
	_, _, err := syscall.Recvfrom(int(fd), make([]byte, 1), syscall.MSG_PEEK)
	return errors.Is(err, syscall.EAGAIN)
}

func peerState(fd uintptr, _ bool) PeerState {
	if pending, _ := syscall.GetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_ERROR); pending != 0 {
		return PeerReset
	}
	return PeerOpen
}

func unacknowledged(uintptr) int { return 0 }

func roundTrip(uintptr) time.Duration { return 0 }

type doorbell struct{}

func (*doorbell) yieldToNetwork() { runtime.Gosched() }
