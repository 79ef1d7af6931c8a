package main

import (
	"errors"
	"net"
	"syscall"
)

// listenConfig sets Go's usual keepalive on the listener, from which Linux copies
// it to each connection. Go would spend four system calls on every one.
func listenConfig() net.ListenConfig {
	const seconds, probes = 15, 9
	return net.ListenConfig{KeepAlive: -1, Control: func(_, _ string, raw syscall.RawConn) error {
		var failed error
		err := raw.Control(func(descriptor uintptr) {
			fd := int(descriptor)
			failed = errors.Join(
				syscall.SetsockoptInt(fd, syscall.SOL_SOCKET, syscall.SO_KEEPALIVE, 1),
				syscall.SetsockoptInt(fd, syscall.IPPROTO_TCP, syscall.TCP_KEEPIDLE, seconds),
				syscall.SetsockoptInt(fd, syscall.IPPROTO_TCP, syscall.TCP_KEEPINTVL, seconds),
				syscall.SetsockoptInt(fd, syscall.IPPROTO_TCP, syscall.TCP_KEEPCNT, probes),
			)
		})
		return errors.Join(err, failed)
	}}
}
