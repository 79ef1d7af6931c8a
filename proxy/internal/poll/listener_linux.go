package poll

import (
	"errors"
	"math"
	"net"
	"net/netip"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// closeCheck is how often a listener asks whether someone else has closed
// its socket. That raises no event.
const closeCheck = 500 * time.Millisecond

// maxAccepts bounds a listener's turn.
const maxAccepts = 64

// listener accepts on a worker, with none of the system calls that package net
// spends on each connection. It implements Port and Task.
type listener struct {
	inner   *net.TCPListener
	raw     syscall.RawConn
	watch   watch
	admit   func(Conn)
	stopped chan error

	// The rest belongs to the worker.

	// Linux copies a listener's options to the connections that complete from then
	// on, which are all that come once its queue has been empty.
	tuned, inherited bool
	accepted         int
	again            bool
	err              error
}

func Listen(inner net.Listener) Port {
	tcp, ok := inner.(*net.TCPListener)
	if !ok {
		return &portablePort{inner}
	}
	l, err := &listener{inner: tcp, stopped: make(chan error, 1)}, net.ErrClosed
	ControlOf(tcp, func(fd uintptr) {
		if l.tuned, err = tune(int(fd)) == nil, l.watch.join(int(fd), 0); err == nil {
			l.watch.attend()
		}
	})
	if err != nil {
		return &portablePort{inner}
	}
	l.raw, _ = tcp.SyscallConn()
	l.checkOpen()
	return l
}

func (l *listener) checkOpen() {
	if l.raw.Control(func(uintptr) {}) == nil {
		time.AfterFunc(closeCheck, l.checkOpen)
	} else {
		l.watch.leave()
	}
}

// tune sets what package net sets by default. It also leaves a connection in the kernel
// until its first bytes come or a second has passed, which spares a wake-up and a read.
func tune(fd int) error {
	const seconds, probes = 15, 9
	return errors.Join(
		unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1),
		unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_KEEPALIVE, 1),
		unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_KEEPIDLE, seconds),
		unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_KEEPINTVL, seconds),
		unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_KEEPCNT, probes),
		unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_DEFER_ACCEPT, 1),
	)
}

func (l *listener) Accept(admit func(Conn)) error {
	l.admit = admit
	l.watch.Drive(l)
	return <-l.stopped
}

func (l *listener) Take(event Event) int {
	if l.err = net.ErrClosed; !event.Closed {
		_ = l.raw.Control(l.acceptSome)
	}
	return 0
}

func (l *listener) Settle() (again bool) {
	if l.err != nil {
		l.watch.Drive(nil)
		l.stopped <- l.err
		return false
	}
	return l.again
}

func (l *listener) acceptSome(listening uintptr) {
	l.again, l.err = true, nil
	for i := 0; i < maxAccepts && l.again && l.err == nil; i++ {
		switch fd, peer, errno := withAddress(unix.SYS_ACCEPT4, listening, unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC); errno {
		case 0:
			l.err = l.adopt(fd, peer)
		case unix.EAGAIN, unix.EINVAL: // the latter while it refuses
			l.again, l.inherited = false, l.tuned
		case unix.ECONNABORTED:
		default:
			l.err = os.NewSyscallError("accept4", errno)
		}
	}
}

func (l *listener) adopt(fd int, peer netip.AddrPort) error {
	if !l.inherited {
		_ = tune(fd)
	}
	conn, err := newDescriptor(fd, peer, workerFor(l.accepted))
	if l.accepted++; err == nil {
		l.admit(conn)
	}
	return err
}

func (l *listener) Refuse(refuse bool) (err error) {
	closed := l.raw.Control(func(fd uintptr) {
		if !refuse { // the kernel cuts the queue down to its own limit
			err = os.NewSyscallError("listen", unix.Listen(int(fd), math.MaxInt32))
			return
		}
		// Linux lets go of a port that it chose itself, so that is bound again. For
		// any other the bind fails, and changes nothing.
		address, _ := unix.Getsockname(int(fd))
		err = os.NewSyscallError("shutdown", unix.Shutdown(int(fd), unix.SHUT_RD))
		_ = unix.Bind(int(fd), address)
	})
	return errors.Join(closed, err)
}

func (l *listener) CloseAfter(grace time.Duration) {
	_ = l.raw.Control(func(fd uintptr) { _ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_DEFER_ACCEPT, 0) })
	time.AfterFunc(grace, func() { _ = l.Close() })
}

func (l *listener) Close() error {
	defer l.watch.leave()
	return l.inner.Close()
}
