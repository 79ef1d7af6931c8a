package socket

import (
	"syscall"

	"github.com/splitproxy/splitproxy/proxy/internal/poll"
)

// PipeSize is the most that one read puts in a pipe.
const PipeSize = 512 << 10

// Pipe holds bytes that were read, and are still in the kernel.
type Pipe struct {
	ends [2]int
	held int
}

// A pipe is empty between turns, so a few serve every connection.
var idlePipes = make(chan *Pipe, 4)

func (p *Pipe) Len() int { return p.held }

// Free drops what the pipe still holds, which must not reach another's peer.
func (p *Pipe) Free() {
	if p.held == 0 {
		select {
		case idlePipes <- p:
			return
		default:
		}
	}
	_, _ = syscall.Close(p.ends[0]), syscall.Close(p.ends[1])
}

// Splices reports whether bytes can come and go in pipes.
func (c *Conn) Splices() bool { return c.Direct() && !c.Secure() }

// ReadPipe takes up to n bytes that have arrived. With neither a pipe nor an error,
// it is for ReadNow to go on.
func (c *Conn) ReadPipe(n int) (p *Pipe, err error) {
	select {
	case p = <-idlePipes:
	default:
		if p = newPipe(); p == nil {
			return nil, nil
		}
	}
	var errno syscall.Errno
	c.Control(func(fd uintptr) { p.held, errno = splice(fd, uintptr(p.ends[1]), n) })
	if p.held > 0 {
		return p, nil
	}
	if p.Free(); errno == syscall.EAGAIN {
		return nil, poll.ErrWouldBlock
	} else if errno != 0 {
		_ = c.fail(errno)
	}
	return nil, nil
}

// WritePipe is Write for a pipe. Only what cannot leave at once is copied.
func (c *Conn) WritePipe(p *Pipe) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.Err() == nil && !c.Blocked() {
		c.Control(func(fd uintptr) {
			n, errno := splice(uintptr(p.ends[0]), fd, p.held)
			if p.held -= n; errno != 0 && errno != syscall.EAGAIN {
				_ = c.fail(errno)
			}
			c.written.Add(int64(n))
		})
	}
	buffer := buffers.Get().(*[BufferSize]byte)
	defer buffers.Put(buffer)
	for p.held > 0 && c.Err() == nil {
		n, err := syscall.Read(p.ends[0], buffer[:])
		if err != nil {
			_ = c.fail(err)
			return
		}
		p.held -= n
		c.accept(buffer[:n])
	}
	if !c.Blocked() && c.full() {
		c.enqueue(nil)
	}
}
