package poll

import (
	"encoding/binary"
	"net/netip"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The sockets never block, so these calls need not tell the scheduler that they
// might. Telling it wakes the runtime's monitor thread after every idle spell,
// which at low rates costs more than the relaying itself.

// transfer is for recvfrom and sendto, with memory from the heap. Tests make it fail.
var transfer = syscall.RawSyscall6

func pollOne(fd uintptr, events int16) int16 {
	var now unix.Timespec
	poll := unix.PollFd{Fd: int32(fd), Events: events}
	_, _, _ = syscall.RawSyscall6(unix.SYS_PPOLL, uintptr(unsafe.Pointer(&poll)), 1, uintptr(unsafe.Pointer(&now)), 0, 0, 0)
	return poll.Revents
}

// peerState cannot tell a reset from two FINs once a read or a write has taken its error.
func peerState(fd uintptr) PeerState {
	switch events := pollOne(fd, unix.POLLRDHUP); {
	case events&unix.POLLERR != 0:
		return PeerReset
	case events != 0:
		return PeerEnded
	}
	return PeerOpen
}

// withAddress makes a call that yields an address: accept4 or getsockname.
func withAddress(call, fd, flags uintptr) (int, netip.AddrPort, syscall.Errno) {
	var raw unix.RawSockaddrInet6
	size := uint32(unsafe.Sizeof(raw))
	result, _, errno := syscall.RawSyscall6(call, fd, uintptr(unsafe.Pointer(&raw)), uintptr(unsafe.Pointer(&size)), flags, 0, 0)
	var ip netip.Addr
	switch raw.Family {
	case unix.AF_INET:
		ip = netip.AddrFrom4((*unix.RawSockaddrInet4)(unsafe.Pointer(&raw)).Addr)
	case unix.AF_INET6:
		ip = netip.AddrFrom16(raw.Addr).Unmap()
	}
	return int(result), netip.AddrPortFrom(ip, binary.BigEndian.Uint16((*[2]byte)(unsafe.Pointer(&raw.Port))[:])), errno
}

func subscribe(epoll, fd int32, events uint32) error {
	return unix.EpollCtl(int(epoll), unix.EPOLL_CTL_ADD, int(fd), &unix.EpollEvent{Events: events | unix.EPOLLET, Fd: fd})
}

// pollNow cannot be interrupted, as it does not wait.
func pollNow(epoll uintptr, events []unix.EpollEvent) int {
	n, _, _ := syscall.RawSyscall6(unix.SYS_EPOLL_PWAIT, epoll, uintptr(unsafe.Pointer(&events[0])), uintptr(len(events)), 0, 0, 0)
	return max(int(n), 0)
}

func raise(eventFD int32) {
	one := uint64(1)
	_, _, _ = syscall.RawSyscall(unix.SYS_WRITE, uintptr(eventFD), uintptr(unsafe.Pointer(&one)), unsafe.Sizeof(one))
}
