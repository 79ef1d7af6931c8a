// Package socket adds to a net.Conn what a relay needs from it: reads that hold
// no buffer while they wait, writes that never wait, TLS above both, and closes
// that do not destroy what was sent last.
package socket

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"slices"
	"sync"
	"time"
)

const (
	// BufferSize is the size of the pooled read buffer.
	BufferSize = 64 << 10
	// WideBufferSize is its size after Widen.
	WideBufferSize = 256 << 10
	// A remnant up to this size is copied aside while we wait for the rest.
	maxShelved = 1 << 10
	// maxRecord is the most plaintext that one TLS record holds.
	maxRecord = 16 << 10
)

var (
	buffers     = sync.Pool{New: func() any { return new(make([]byte, BufferSize)) }}
	wideBuffers = sync.Pool{New: func() any { return new(make([]byte, WideBufferSize)) }}
)

// Conn is a connection as the protocol above sees it, decrypted if need be.
// One goroutine at a time may read it, and one may write it.
type Conn struct {
	net.Conn // the wire, or TLS over it
	wire     wire
	driver   driver
	pump     pump

	buffer  *[]byte
	wide    bool
	unread  []byte // within buffer, unless shelved
	readErr error  // came behind the buffered bytes

	peek  func(fd uintptr) // bound once, because a closure for each request would allocate
	quiet bool
}

// New wraps conn.
func New(conn net.Conn) *Conn {
	c := new(Conn)
	c.driver, _ = conn.(driver)
	c.wire.init(conn)
	if c.Conn = &c.wire; c.driver == nil {
		c.driver = newLoner(conn)
	}
	return c
}

// StartTLS runs a handshake, beginning with any buffered bytes. The role is
// tls.Server or tls.Client.
func (c *Conn) StartTLS(ctx context.Context, role func(net.Conn, *tls.Config) *tls.Conn, config *tls.Config) error {
	c.SetAside()
	c.wire.unread, c.unread = c.unread, nil
	secure := role(&c.wire, config)
	c.Conn = secure
	return secure.HandshakeContext(ctx)
}

// Secure reports whether the connection speaks TLS.
func (c *Conn) Secure() bool {
	_, ok := c.Conn.(*tls.Conn)
	return ok
}

// Buffered returns the bytes read but not consumed, valid until the next read or Shelve.
func (c *Conn) Buffered() []byte { return c.unread }

// Discard consumes the first n buffered bytes.
func (c *Conn) Discard(n int) { c.unread = c.unread[n:] }

// Pinned returns the memory that the buffered bytes keep while the reader waits.
func (c *Conn) Pinned() int {
	if c.buffer != nil && len(c.unread) > maxShelved {
		return len(*c.buffer)
	}
	return 0
}

// Shelve returns the buffer to the pool, unless much of it is in use.
func (c *Conn) Shelve() {
	if len(c.unread) <= maxShelved {
		c.SetAside()
	}
}

// SetAside returns the buffer to the pool, and keeps a copy of what was in use.
func (c *Conn) SetAside() {
	if c.buffer == nil {
		return
	}
	c.unread = append([]byte(nil), c.unread...)
	if len(*c.buffer) == BufferSize {
		buffers.Put(c.buffer)
	} else {
		wideBuffers.Put(c.buffer)
	}
	c.buffer = nil
}

// Widen chooses the size of later reads. It is for the reader.
func (c *Conn) Widen(wide bool) { c.wide = wide }

// Fill waits for more bytes and adds them to the buffer.
func (c *Conn) Fill() error {
	if c.wire.raw == nil {
		return c.readMore()
	}
	var err error
	waitErr := c.wire.raw.Read(func(fd uintptr) bool {
		err = c.readReady(fd)
		return !wouldBlock(err)
	})
	if waitErr != nil {
		return waitErr
	}
	return err
}

// readReady reads what has arrived, without waiting. TLS yields a record at a
// time, so it is asked until it has used up the bytes below it.
func (c *Conn) readReady(fd uintptr) error {
	if c.readErr != nil {
		return c.readErr
	}
	w := &c.wire
	w.pollFD, w.polling, w.emptied = fd, true, false
	err := c.readMore()
	w.thrifty = true
	for more := err == nil && c.Secure(); more; {
		if len(c.unread) == len(*c.buffer) {
			w.emptied = false
			break
		}
		late := c.readMore()
		if more = late == nil; !more && !wouldBlock(late) {
			c.readErr, w.emptied = late, false
		}
	}
	w.polling, w.thrifty = false, false
	if wouldBlock(err) {
		c.Shelve()
	}
	return err
}

func (c *Conn) readMore() error {
	if c.buffer == nil && c.wide {
		c.buffer = wideBuffers.Get().(*[]byte)
	} else if c.buffer == nil {
		c.buffer = buffers.Get().(*[]byte)
	}
	buffer := *c.buffer
	kept := copy(buffer, c.unread)
	n, err := c.Conn.Read(buffer[kept:])
	c.unread = buffer[:kept+n]
	if n == 0 {
		return err
	}
	if err != nil && !wouldBlock(err) {
		c.readErr, c.wire.emptied = err, false
	}
	return nil
}

// Read returns the buffered bytes first.
func (c *Conn) Read(p []byte) (int, error) {
	defer c.Shelve()
	if len(c.unread) == 0 && c.readErr != nil {
		return 0, c.readErr
	}
	if len(c.unread) == 0 {
		return c.Conn.Read(p)
	}
	n := copy(p, c.unread)
	c.Discard(n)
	return n, nil
}

// Write sends TLS records together, in as few system calls as plaintext.
func (c *Conn) Write(p []byte) (int, error) {
	if len(p) <= maxRecord || !c.Secure() {
		return c.Conn.Write(p)
	}
	for part := range slices.Chunk(p, FullOutput) {
		c.wire.gather()
		_, err := c.Conn.Write(part)
		if err = errors.Join(err, c.wire.scatter()); err != nil {
			return 0, err
		}
	}
	return len(p), nil
}

// Readable reports, without waiting, whether Read has bytes or an error to return.
func (c *Conn) Readable() bool {
	waiting := false
	if len(c.unread) == 0 && c.wire.raw != nil {
		c.wire.control(func(fd uintptr) { waiting = wouldBlock(c.readReady(fd)) })
	}
	return !waiting
}

// Quiet reports, without waiting, whether the peer has neither sent nor closed.
// It asks the socket itself, so its caller need not be the reader, but there may
// be only one at a time.
func (c *Conn) Quiet() bool {
	if c.peek == nil {
		c.peek = func(fd uintptr) { c.quiet = isQuiet(fd) }
	}
	c.quiet = c.wire.raw == nil
	c.wire.control(c.peek)
	return c.quiet
}

// QueueWrites makes Write return at once. What the kernel will not take joins a
// backlog, which a goroutine writes out. It calls moved after each part.
func (c *Conn) QueueWrites(moved func()) { c.wire.setQueueing(moved) }

// Backlog returns the number of bytes that wait to be written.
func (c *Conn) Backlog() int { return int(c.wire.backlogged.Load()) }

// Delivered reports whether the peer has acknowledged all that was written, as
// far as the kernel can say.
func (c *Conn) Delivered() bool { return c.Backlog() == 0 && c.Unacknowledged() == 0 }

// Unacknowledged returns the bytes that the kernel has yet to deliver, or zero if it cannot say.
func (c *Conn) Unacknowledged() (n int) {
	c.wire.control(func(fd uintptr) { n = unacknowledged(fd) })
	return n
}

// RoundTrip returns the shortest that the kernel has timed, or zero if it cannot say.
func (c *Conn) RoundTrip() (shortest time.Duration) {
	c.wire.control(func(fd uintptr) { shortest = roundTrip(fd) })
	return shortest
}
