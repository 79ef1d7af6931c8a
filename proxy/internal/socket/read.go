package socket

import (
	"cmp"
	"errors"
	"io"
	"syscall"

	"github.com/splitproxy/splitproxy/proxy/internal/poison"
	"github.com/splitproxy/splitproxy/proxy/internal/poll"
)

const (
	// A remnant up to this size is copied aside while we wait for the rest.
	maxShelved = 1 << 10
	// After no more than this, the kernel does not grow a small buffer.
	firstRead = 4 << 10
)

// input belongs to the reader.
type input struct {
	buffer  *pooled
	unread  []byte // within buffer, unless shelved
	err     error  // came behind the unread bytes
	hello   []byte // read before TLS began, which has yet to see it
	records records
	waiter  *waiter // set while a goroutine has the connection

	reads            uint8 // up to two
	arrived, emptied bool  // in this ReadNow, some bytes came, and all that there were
}

// Buffered returns the bytes read but not consumed, valid until they are
// discarded, or until the next read or Shelve.
func (c *Conn) Buffered() []byte { return c.in.unread }

// Discard consumes the first n buffered bytes.
func (c *Conn) Discard(n int) {
	poison.Fill(c.in.unread[:n])
	c.in.unread = c.in.unread[n:]
}

// Pinned returns the memory that unconsumed input keeps while the reader waits.
func (c *Conn) Pinned() int {
	switch in := &c.in; {
	case len(in.unread) <= maxShelved:
		return in.records.pinned()
	case in.buffer == nil:
		return len(in.unread) + in.records.pinned()
	}
	return len(c.in.buffer.bytes) + c.in.records.pinned()
}

// Shelve returns the buffer to the pool, unless much of it is in use.
func (c *Conn) Shelve() {
	if len(c.in.unread) <= maxShelved {
		c.setAside()
	}
}

// Rest keeps only a copy of what is unconsumed, for a reader that may wait for long.
func (c *Conn) Rest() {
	if c.setAside(); c.in.records.lent != nil {
		c.in.records.takeBack(recordBufferSize)
	}
}

func (c *Conn) setAside() {
	in := &c.in
	if used := in.unread; in.buffer != nil {
		in.unread = append([]byte(nil), used...)
		in.buffer.free(used)
		in.buffer = nil
	}
}

// ReadNow adds to the buffer what has arrived, and reports whether there may be
// more. If nothing has, its error is poll.ErrWouldBlock.
func (c *Conn) ReadNow(wide bool) (more bool, err error) {
	in, pool := &c.in, inputs
	if wide || len(in.unread) > BufferSize {
		pool = wideInputs
	}
	if in.buffer == nil {
		in.buffer = borrow(pool)
	}
	buffer := in.buffer.bytes
	had := copy(buffer, in.unread)
	size, from := had, c.NetConn()
	in.arrived, in.emptied = false, false
	in.records.lend()
	// TLS yields a record at a time, so it is asked until it has used up the bytes below it.
	for in.err == nil && size < len(buffer) && (c.Secure() || !in.emptied) {
		n, err := from.Read(buffer[size:])
		if size += n; poll.WouldBlock(err) {
			break
		}
		in.err = err
	}
	in.records.takeBack(maxShelved)
	if in.unread = buffer[:size]; size > had || in.arrived && in.err == nil {
		return in.err != nil || size == len(buffer), nil
	}
	c.Shelve()
	// What came before a failed write has now been read, such as an early reply or a GOAWAY.
	switch {
	case in.err == nil:
		return false, cmp.Or(c.Err(), poll.ErrWouldBlock)
	case errors.Is(in.err, io.EOF):
		return false, c.judgeEnd()
	}
	return false, c.Fail(in.err)
}

// judgeEnd returns what the end of input means. The kernel reports a reset once,
// and if a write has taken that, a read finds what looks like FIN. Only EPIPE
// says that a real FIN came before the reset.
func (c *Conn) judgeEnd() error {
	c.mu.Lock() // a write that has failed may have yet to say so
	defer c.mu.Unlock()
	if err := c.Err(); err != nil && !errors.Is(err, syscall.EPIPE) {
		return err
	}
	return io.EOF
}

func (w *wire) Read(p []byte) (int, error) {
	in := &w.in
	switch {
	case len(in.hello) > 0:
		n := copy(p, in.hello)
		in.hello = append([]byte(nil), in.hello[n:]...)
		return n, nil
	case in.waiter != nil:
		return in.waiter.Read(p)
	case in.emptied:
		return 0, poll.ErrWouldBlock
	}
	n, err := (*Conn)(w).receive(p)
	in.arrived, in.emptied = in.arrived || n > 0, n < len(p) && n != firstRead
	return n, err
}

// receive remembers a failure, which the kernel reports only once.
func (c *Conn) receive(p []byte) (int, error) {
	switch c.in.reads {
	case 0:
		p, c.in.reads = p[:min(len(p), firstRead)], 1
	case 1:
		c.StaySmall()
	}
	n, err := c.Receive(p)
	if err != nil && !poll.WouldBlock(err) && !errors.Is(err, io.EOF) {
		err = c.Fail(err)
	}
	return n, err
}

// Drop discards what has arrived, below any TLS.
func (c *Conn) Drop() (int, error) {
	buffer := borrow(inputs)
	defer buffer.free(nil)
	return c.receive(buffer.bytes)
}
