//go:build !linux

package socket

import (
	"errors"
	"runtime"
	"syscall"
	"time"
)

func read(fd uintptr, p []byte) (int, syscall.Errno) { return withErrno(syscall.Read(int(fd), p)) }

func write(fd uintptr, p []byte) (int, syscall.Errno) { return withErrno(syscall.Write(int(fd), p)) }

func withErrno(n int, err error) (int, syscall.Errno) {
	errno, _ := errors.AsType[syscall.Errno](err)
	return n, errno
}

func cork(uintptr) {}

func roundTrip(uintptr) time.Duration { return 0 }

func yieldToNetwork() { runtime.Gosched() }
