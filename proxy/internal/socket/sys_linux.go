package socket

import (
	"os"
	"sync"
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

func write(fd uintptr, p []byte) (int, syscall.Errno) {
	n, _, errno := syscall.RawSyscall6(unix.SYS_SENDTO, fd, uintptr(unsafe.Pointer(&p[0])), uintptr(len(p)), unix.MSG_NOSIGNAL, 0, 0)
	return int(n), errno
}

func cork(fd uintptr) {
	_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_CORK, 1)
}

func roundTrip(fd uintptr) time.Duration {
	info, err := unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO)
	if err != nil { // a Unix socket
		return 0
	}
	return time.Duration(info.Min_rtt) * time.Microsecond
}

// doorbell is an eventfd in the runtime's poller, or nil if none could be made.
var doorbell = sync.OnceValue(func() syscall.RawConn {
	fd, err := unix.Eventfd(0, unix.EFD_NONBLOCK|unix.EFD_CLOEXEC)
	if err != nil {
		return nil
	}
	raw, _ := os.NewFile(uintptr(fd), "doorbell").SyscallConn()
	return raw
})

// yieldToNetwork rings the doorbell and waits to hear it, which makes the
// runtime poll every socket. runtime.Gosched would not.
func yieldToNetwork() {
	bell := doorbell()
	if bell == nil {
		return
	}
	rung := false
	_ = bell.Read(func(fd uintptr) bool {
		if rung {
			return true
		}
		rung = true
		one := uint64(1)
		_, _, errno := syscall.RawSyscall(unix.SYS_WRITE, fd, uintptr(unsafe.Pointer(&one)), unsafe.Sizeof(one))
		return errno != 0
	})
}
