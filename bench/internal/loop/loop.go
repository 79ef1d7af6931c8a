// Package loop is a single-threaded epoll loop for the generator, the backend
// and the TCP copy. With package net, each would add a failed read and a trip
// through the scheduler to every call, which is as much as the differences
// that the benchmark looks for.
//
// It makes raw system calls, even to wait. The ordinary kind keeps the
// runtime's monitor thread waking every 20 µs on the same core.
package loop

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"slices"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const inputSize = 256 << 10

type Loop struct {
	epoll   int
	ready   map[int32]func(events uint32)
	sockets map[*Socket]bool
	events  [256]unix.EpollEvent
	input   []byte    // shared by all sockets, so that an idle one holds no buffer
	records []byte    // the same, before TLS has opened them
	dirty   []*Socket // have output to write
}

func New() (*Loop, error) {
	epoll, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("epoll_create1", err)
	}
	return &Loop{
		epoll: epoll, ready: map[int32]func(uint32){}, sockets: map[*Socket]bool{},
		input: make([]byte, inputSize), records: make([]byte, inputSize),
	}, nil
}

// Close closes every descriptor, and calls no handler.
func (l *Loop) Close() {
	for fd := range l.ready {
		l.remove(int(fd))
	}
	_ = unix.Close(l.epoll)
}

func (l *Loop) Fail(err error) {
	for _, socket := range slices.Collect(maps.Keys(l.sockets)) {
		socket.Close(err)
	}
}

// Poll writes what is queued, waits up to a tenth of a second for events, and
// handles them.
func (l *Loop) Poll() {
	l.flush()
	milliseconds := uintptr(100)
	if len(l.dirty) > 0 {
		milliseconds = 0
	}
	n, _, errno := unix.RawSyscall6(unix.SYS_EPOLL_PWAIT, uintptr(l.epoll),
		uintptr(unsafe.Pointer(&l.events)), uintptr(len(l.events)), milliseconds, 0, 0)
	if errno != 0 {
		return // the runtime's preemption signal
	}
	for _, event := range l.events[:n] {
		if handle := l.ready[event.Fd]; handle != nil {
			handle(event.Events)
			l.flush()
		}
	}
}

// flush makes one pass, so that a client that keeps dialling cannot starve the readers.
func (l *Loop) flush() {
	sockets := l.dirty
	l.dirty = nil
	for _, socket := range sockets {
		socket.write()
	}
}

// Serve listens on an IPv4 address and polls for ever. It gives each new
// connection to accept, which must set its Handler or close it.
func Serve(address netip.AddrPort, accept func(*Loop, *Socket)) error {
	return serve(address, 0, func(l *Loop, fd int) {
		if socket, err := l.adopt(fd); err == nil {
			accept(l, socket)
		}
	})
}

// serve leaves a connection in the kernel until it has bytes, or deferSeconds have passed.
func serve(address netip.AddrPort, deferSeconds int, accept func(l *Loop, fd int)) error {
	l, err := New()
	if err != nil {
		return err
	}
	defer l.Close()
	listener, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return os.NewSyscallError("socket", err)
	}
	ready := func(uint32) {
		if fd, _, err := unix.Accept4(listener, unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC); err == nil {
			accept(l, fd)
		}
	}
	err = cmp.Or(
		unix.SetsockoptInt(listener, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1),
		unix.SetsockoptInt(listener, unix.IPPROTO_TCP, unix.TCP_DEFER_ACCEPT, deferSeconds),
		unix.Bind(listener, &unix.SockaddrInet4{Addr: address.Addr().As4(), Port: int(address.Port())}),
		unix.Listen(listener, unix.SOMAXCONN),
		l.add(listener, ready))
	if err != nil {
		return fmt.Errorf("listen on %v: %w", address, err)
	}
	for {
		l.Poll()
	}
}

// Every calls tick at first, and then each interval until stop is called.
// Ticks that are missed arrive as one. It uses a timerfd, because Go's timers
// can be a millisecond late, which is many times the latency of a call.
func (l *Loop) Every(first time.Time, interval time.Duration, tick func()) (stop func(), err error) {
	fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("timerfd_create", err)
	}
	expirations := make([]byte, 8)
	err = l.add(fd, func(uint32) {
		if _, errno := transfer(unix.SYS_READ, fd, expirations); errno == 0 {
			tick()
		}
	})
	if err != nil {
		return nil, err
	}
	// An absolute time, so that a pause just here does not shift every tick.
	var clock unix.Timespec
	wait := time.Until(first)
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &clock)
	err = unix.TimerfdSettime(fd, unix.TFD_TIMER_ABSTIME, &unix.ItimerSpec{
		Value:    unix.NsecToTimespec(clock.Nano() + int64(wait)),
		Interval: unix.NsecToTimespec(int64(interval)),
	}, nil)
	return func() { l.remove(fd) }, os.NewSyscallError("timerfd_settime", err)
}

// add takes over fd, even when it fails.
func (l *Loop) add(fd int, handle func(events uint32)) error {
	if err := l.watch(unix.EPOLL_CTL_ADD, fd, unix.EPOLLIN); err != nil {
		_ = unix.Close(fd)
		return err
	}
	l.ready[int32(fd)] = handle
	return nil
}

func (l *Loop) remove(fd int) {
	delete(l.ready, int32(fd))
	_ = unix.Close(fd)
}

func (l *Loop) watch(operation, fd int, events uint32) error {
	return os.NewSyscallError("epoll_ctl", unix.EpollCtl(l.epoll, operation, fd, &unix.EpollEvent{Events: events, Fd: int32(fd)}))
}
