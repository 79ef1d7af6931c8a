package poll

import "syscall"

// Intercept puts around in the place of every read and write of a socket. It comes
// before any connection is made.
func Intercept(around func(fd uintptr, write bool, call func() (int, syscall.Errno)) (int, syscall.Errno)) {
	actual := transfer
	transfer = func(call, fd, p, size, flags, _, _ uintptr) (_, _ uintptr, _ syscall.Errno) {
		n, errno := around(fd, call == syscall.SYS_SENDTO, func() (int, syscall.Errno) {
			n, _, errno := actual(call, fd, p, size, flags, 0, 0)
			return int(n), errno
		})
		return uintptr(n), 0, errno
	}
}
