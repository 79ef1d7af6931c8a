package poll

import "syscall"

// Intercept puts around in the place of every read and write of a socket. It comes
// before any connection is made.
func Intercept(around func(fd uintptr, write bool, call func() (int, syscall.Errno)) (int, syscall.Errno)) {
	actual := transfer
	transfer = func(call, fd uintptr, p []byte, flags uintptr) (int, syscall.Errno) {
		return around(fd, call == syscall.SYS_SENDTO, func() (int, syscall.Errno) { return actual(call, fd, p, flags) })
	}
}
