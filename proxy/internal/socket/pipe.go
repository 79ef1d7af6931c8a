package socket

import "io"

// Pipe holds bytes that were read, and are still in the kernel.
type Pipe interface {
	io.Reader
	Len() int
	SpliceTo(fd uintptr) error
}

// Splices reports whether bytes can come and go in pipes.
func (c *Conn) Splices() bool {
	_, watched := c.wire.Conn.(driver)
	return watched && !c.Secure()
}

// AllowPipe lets each later read put up to n bytes in a pipe. It is for the consumer.
func (c *Conn) AllowPipe(n int) { c.pump.pipeRoom = int32(n) }

// Piped returns the pipe that the last read has filled, or nil. It is there for
// one call of Consume, and what is then left in it is lost.
func (c *Conn) Piped() (p Pipe) {
	p, c.pump.piped = c.pump.piped, nil
	return p
}

// AppendPipe is Append for a pipe. Only what cannot leave at once is copied.
func (o *Output) AppendPipe(p Pipe) {
	if !o.writing {
		o.writeOut()
		if o.sock.wire.splice(p) != nil {
			return
		}
	}
	if n := p.Len(); n > 0 {
		rest := wideBuffers.Get().(*[]byte)
		defer wideBuffers.Put(rest)
		n, _ = io.ReadFull(p, (*rest)[:n])
		o.Append((*rest)[:n])
	}
}

func (w *wire) splice(p Pipe) (err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if before := p.Len(); w.backlogged.Load() == 0 {
		w.control(func(fd uintptr) { err = p.SpliceTo(fd) })
		w.written.Add(int64(before - p.Len()))
	}
	return err
}
