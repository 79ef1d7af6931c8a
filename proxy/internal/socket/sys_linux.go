package socket

import (
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// As in package poll, calls that each connection repeats do not tell the scheduler.

func setOption(fd uintptr, level, option, value int) (ok bool) {
	word := [2]int32{int32(value)} // the second is for SO_LINGER, and other options ignore it
	_, _, errno := syscall.RawSyscall6(unix.SYS_SETSOCKOPT, fd, uintptr(level), uintptr(option), uintptr(unsafe.Pointer(&word)), unsafe.Sizeof(word), 0)
	return errno == 0
}

func roundTrip(fd uintptr) time.Duration {
	info, err := unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO)
	if err != nil { // a Unix socket
		return 0
	}
	return time.Duration(info.Min_rtt) * time.Microsecond
}

func limitUnsent(fd uintptr, size int) {
	setOption(fd, unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, size)
}

func acknowledge(fd uintptr) { setOption(fd, unix.IPPROTO_TCP, unix.TCP_QUICKACK, 1) }

// fixBuffer asks for half, because Linux doubles it.
func fixBuffer(fd uintptr, option, size int) {
	setOption(fd, unix.SOL_SOCKET, option, size/2)
}

// fixReceive also moves the limit on the window, which Linux sets from the first buffer.
func fixReceive(fd uintptr, size int) {
	fixBuffer(fd, unix.SO_RCVBUF, size)
	setOption(fd, unix.IPPROTO_TCP, unix.TCP_WINDOW_CLAMP, size)
}

// holdReceive keeps Linux from growing the buffer, which after one large read it
// may do sixty times over.
func holdReceive(fd uintptr) {
	setOption(fd, unix.SOL_SOCKET, unix.SO_BUF_LOCK, unix.SOCK_RCVBUF_LOCK)
}

// freeBuffers undoes fixBuffer, and reports whether it could, as from Linux 5.15.
func freeBuffers(fd uintptr) bool {
	return setOption(fd, unix.SOL_SOCKET, unix.SO_BUF_LOCK, 0)
}

func receiveBuffer(fd uintptr) int {
	size, _ := unix.GetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_RCVBUF)
	return size
}

func unacknowledged(fd uintptr) int {
	var n int32
	_, _, _ = syscall.RawSyscall(unix.SYS_IOCTL, fd, unix.SIOCOUTQ, uintptr(unsafe.Pointer(&n)))
	return int(n)
}
