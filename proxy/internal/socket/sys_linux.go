package socket

import (
	"os"
	"runtime"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The sockets never block, so these calls need not tell the scheduler that they
// might. Telling it wakes the runtime's monitor thread after every idle spell,
// which at low rates costs more than the relaying itself.

func read(fd uintptr, p []byte) (int, syscall.Errno) {
	n, _, errno := syscall.RawSyscall6(unix.SYS_RECVFROM, fd, uintptr(unsafe.Pointer(&p[0])), uintptr(len(p)), 0, 0, 0)
	return int(n), errno
}

func write(fd uintptr, p []byte, corked bool) (int, syscall.Errno) {
	flags := uintptr(unix.MSG_NOSIGNAL)
	if corked {
		flags |= unix.MSG_MORE
	}
	n, _, errno := syscall.RawSyscall6(unix.SYS_SENDTO, fd, uintptr(unsafe.Pointer(&p[0])), uintptr(len(p)), flags, 0, 0)
	return int(n), errno
}

func splice(from, to uintptr, n int) (int, syscall.Errno) {
	moved, _, errno := syscall.RawSyscall6(unix.SYS_SPLICE, from, 0, to, 0, uintptr(n), unix.SPLICE_F_MOVE|unix.SPLICE_F_NONBLOCK)
	return int(moved), errno
}

func accept(listener uintptr, peer *unix.RawSockaddrInet6) (int, syscall.Errno) {
	size := uint32(unsafe.Sizeof(*peer))
	fd, _, errno := syscall.RawSyscall6(unix.SYS_ACCEPT4, listener, uintptr(unsafe.Pointer(peer)), uintptr(unsafe.Pointer(&size)),
		unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0, 0)
	return int(fd), errno
}

func localAddress(fd uintptr, local *unix.RawSockaddrInet6) {
	size := uint32(unsafe.Sizeof(*local))
	_, _, _ = syscall.RawSyscall(unix.SYS_GETSOCKNAME, fd, uintptr(unsafe.Pointer(local)), uintptr(unsafe.Pointer(&size)))
}

func closeFD(fd int32) { _, _, _ = syscall.RawSyscall(unix.SYS_CLOSE, uintptr(fd), 0, 0) }

func subscribe(epoll, operation int, fd int32, events uint32) error {
	return os.NewSyscallError("epoll_ctl", unix.EpollCtl(epoll, operation, int(fd), &unix.EpollEvent{Events: events | unix.EPOLLET, Fd: fd}))
}

// pollNow cannot be interrupted, as it does not wait.
func pollNow(epoll uintptr, events []unix.EpollEvent) int {
	n, _, _ := syscall.RawSyscall6(unix.SYS_EPOLL_PWAIT, epoll, uintptr(unsafe.Pointer(&events[0])), uintptr(len(events)), 0, 0, 0)
	return max(int(n), 0)
}

func shutDown(fd uintptr) { _, _, _ = syscall.RawSyscall(unix.SYS_SHUTDOWN, fd, unix.SHUT_WR, 0) }

func isQuiet(fd uintptr) bool {
	var first byte
	_, _, errno := syscall.RawSyscall6(unix.SYS_RECVFROM, fd, uintptr(unsafe.Pointer(&first)), 1, unix.MSG_PEEK, 0, 0)
	return errno == syscall.EAGAIN
}

// peerState needs to know whether we have sent FIN, because two FINs raise
// POLLHUP just as a reset does whose error a write has already taken.
func peerState(fd uintptr, weEnded bool) PeerState {
	var now unix.Timespec
	poll := unix.PollFd{Fd: int32(fd), Events: unix.POLLRDHUP}
	_, _, _ = syscall.RawSyscall6(unix.SYS_PPOLL, uintptr(unsafe.Pointer(&poll)), 1, uintptr(unsafe.Pointer(&now)), 0, 0, 0)
	switch {
	case poll.Revents&unix.POLLERR != 0, poll.Revents&unix.POLLHUP != 0 && !weEnded:
		return PeerReset
	case poll.Revents != 0:
		return PeerEnded
	}
	return PeerOpen
}

func unacknowledged(fd uintptr) int {
	n, _ := unix.IoctlGetUint32(int(fd), unix.SIOCOUTQ)
	return int(n)
}

func roundTrip(fd uintptr) time.Duration {
	info, err := unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO)
	if err != nil { // a Unix socket
		return 0
	}
	return time.Duration(info.Min_rtt) * time.Microsecond
}

// doorbell is an eventfd in the runtime's poller. Each user has its own, because
// one that rings without pause would keep another from ever having its turn.
type doorbell struct{ bell syscall.RawConn }

// yieldToNetwork rings the doorbell and waits to hear it, which makes the
// runtime poll every socket. runtime.Gosched would not.
func (d *doorbell) yieldToNetwork() {
	if d.bell == nil {
		fd, err := unix.Eventfd(0, unix.EFD_NONBLOCK|unix.EFD_CLOEXEC)
		if err != nil {
			runtime.Gosched()
			return
		}
		d.bell, _ = os.NewFile(uintptr(fd), "doorbell").SyscallConn()
	}
	rung := false
	_ = d.bell.Read(func(fd uintptr) bool {
		if rung {
			return true
		}
		rung = true
		one := uint64(1)
		_, _, errno := syscall.RawSyscall(unix.SYS_WRITE, fd, uintptr(unsafe.Pointer(&one)), unsafe.Sizeof(one))
		return errno != 0
	})
}
