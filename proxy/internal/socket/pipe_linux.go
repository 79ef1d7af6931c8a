package socket

import (
	"errors"
	"io"
	"syscall"

	"golang.org/x/sys/unix"
)

// pipeSize is counted in pages, and each packet takes at least one.
const pipeSize = 1 << 20

// pipe is a worker's Pipe. It is empty between one connection's turn and the next's.
type pipe struct {
	ends [2]int
	held int
	open bool
}

// ready reports whether there is a pipe to use. If not, bytes are copied.
func (p *pipe) ready() bool {
	if !p.open && unix.Pipe2(p.ends[:], unix.O_CLOEXEC|unix.O_NONBLOCK) == nil {
		p.open = true
		_, _ = unix.FcntlInt(uintptr(p.ends[0]), unix.F_SETPIPE_SZ, pipeSize)
	}
	return p.open
}

// close also drops what the pipe holds.
func (p *pipe) close() {
	if p.open {
		closeFD(int32(p.ends[0]))
		closeFD(int32(p.ends[1]))
	}
	*p = pipe{}
}

// fill takes up to n bytes from a socket.
func (p *pipe) fill(fd uintptr, n int) (err error) {
	p.held, err = readResult(splice(fd, uintptr(p.ends[1]), n))
	return err
}

func (p *pipe) Len() int { return p.held }

func (p *pipe) SpliceTo(fd uintptr) error {
	switch n, errno := splice(uintptr(p.ends[0]), fd, p.held); {
	case errno == 0:
		p.held -= n
	case !errors.Is(errno, syscall.EAGAIN):
		return errno
	}
	return nil
}

func (p *pipe) Read(into []byte) (int, error) {
	if p.held == 0 {
		return 0, io.EOF
	}
	n, err := unix.Read(p.ends[0], into)
	n = max(n, 0)
	p.held -= n
	return n, err
}
