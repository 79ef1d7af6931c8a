// Package socket adds to a net.Conn what a relay needs from it: reads that hold
// no buffer while they wait, writes that never wait, TLS above both, and closes
// that do not destroy what was sent last.
package socket

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"sync"
	"time"
)

const (
	// BufferSize is the size of the pooled read buffer.
	BufferSize = 64 << 10
	// A remnant up to this size is copied aside while we wait for the rest.
	maxShelved = 1 << 10
)

var buffers = sync.Pool{New: func() any { return new([BufferSize]byte) }}

// Conn is a connection as the protocol above sees it, decrypted if need be.
// One goroutine at a time may read it.
type Conn struct {
	net.Conn // the wire, or TLS over it
	wire     wire

	buffer  *[BufferSize]byte
	unread  []byte // within buffer, unless shelved
	fillErr error
	tryFill func(fd uintptr) bool
}

// New wraps conn.
func New(conn net.Conn) *Conn {
	c := &Conn{}
	c.wire.init(conn)
	c.Conn = &c.wire
	c.tryFill = c.fillWithoutWaiting
	return c
}

// StartTLS runs a handshake, beginning with any buffered bytes. The role is
// tls.Server or tls.Client.
func (c *Conn) StartTLS(ctx context.Context, role func(net.Conn, *tls.Config) *tls.Conn, config *tls.Config) error {
	c.wire.unread, c.unread = bytes.Clone(c.unread), nil
	c.shelve()
	secure := role(&c.wire, config)
	c.Conn = secure
	return secure.HandshakeContext(ctx)
}

// Secure reports whether the connection speaks TLS.
func (c *Conn) Secure() bool {
	_, ok := c.Conn.(*tls.Conn)
	return ok
}

// Buffered returns the bytes read but not consumed, valid until the next Fill or Read.
func (c *Conn) Buffered() []byte { return c.unread }

// Discard consumes the first n buffered bytes.
func (c *Conn) Discard(n int) { c.unread = c.unread[n:] }

// Pinned returns the memory that the buffered bytes would keep while Fill waits.
func (c *Conn) Pinned() int {
	if len(c.unread) > maxShelved {
		return BufferSize
	}
	return 0
}

// Fill waits for more bytes and adds them to the buffer.
func (c *Conn) Fill() error {
	if c.wire.raw == nil {
		return c.readMore()
	}
	c.wire.takeTurns()
	if err := c.wire.raw.Read(c.tryFill); err != nil {
		return err
	}
	return c.fillErr
}

func (c *Conn) fillWithoutWaiting(fd uintptr) bool {
	c.wire.pollFD, c.wire.polling = fd, true
	c.fillErr = c.readMore()
	c.wire.polling = false
	if errors.Is(c.fillErr, errWouldBlock) {
		c.shelve()
		return false
	}
	return true
}

func (c *Conn) readMore() error {
	if c.buffer == nil {
		c.buffer = buffers.Get().(*[BufferSize]byte)
	}
	kept := copy(c.buffer[:], c.unread)
	n, err := c.Conn.Read(c.buffer[kept:])
	c.unread = c.buffer[:kept+n]
	if n > 0 {
		return nil
	}
	return err
}

// shelve returns the buffer to the pool, unless much of it is in use.
func (c *Conn) shelve() {
	if c.buffer == nil || len(c.unread) > maxShelved {
		return
	}
	c.unread = append([]byte(nil), c.unread...)
	buffers.Put(c.buffer)
	c.buffer = nil
}

// Read returns the buffered bytes first.
func (c *Conn) Read(p []byte) (int, error) {
	if len(c.unread) == 0 {
		c.shelve()
		return c.Conn.Read(p)
	}
	n := copy(p, c.unread)
	c.Discard(n)
	c.shelve()
	return n, nil
}

// Quiet reports, without waiting, whether the peer has neither sent nor closed.
func (c *Conn) Quiet() bool {
	if c.wire.raw == nil {
		return true
	}
	waiting := false
	err := c.wire.raw.Control(func(fd uintptr) { waiting = !c.fillWithoutWaiting(fd) })
	return err == nil && waiting && len(c.unread) == 0
}

// QueueWrites makes Write return at once. What the kernel will not take joins a
// backlog, which a goroutine writes out before it calls drained.
func (c *Conn) QueueWrites(drained func()) { c.wire.setQueueing(drained) }

// Backlog returns the number of bytes that wait to be written.
func (c *Conn) Backlog() int { return int(c.wire.backlogged.Load()) }

// BlockWrites undoes QueueWrites, and waits up to timeout for the backlog to leave.
func (c *Conn) BlockWrites(timeout time.Duration) {
	c.wire.setQueueing(nil)
	_ = c.SetWriteDeadline(time.Now().Add(timeout))
	c.wire.draining.Wait()
	_ = c.SetWriteDeadline(time.Time{})
}

// RoundTrip returns the shortest that the kernel has timed, or zero if it cannot say.
func (c *Conn) RoundTrip() (shortest time.Duration) {
	if c.wire.raw != nil {
		_ = c.wire.raw.Control(func(fd uintptr) { shortest = roundTrip(fd) })
	}
	return shortest
}

// Cork holds back a partial packet, so that the FIN can travel with it. The peer
// then cannot close first, which keeps TIME_WAIT off its side (rule 6).
func (c *Conn) Cork() {
	if c.wire.raw != nil {
		_ = c.wire.raw.Control(cork)
	}
}

// CloseWrite tells the peer that nothing more will be sent.
func (c *Conn) CloseWrite() error {
	if secure, ok := c.Conn.(*tls.Conn); ok {
		_ = secure.CloseWrite()
	}
	return c.wire.closeWrite()
}

// Linger sends a bare FIN, and closes once the peer has closed too or timeout
// has passed. To close with bytes unread would send RST instead, which can
// destroy a reply that the peer has not read yet (rule 6).
func (c *Conn) Linger(timeout time.Duration) {
	if c.wire.closeWrite() == nil {
		_ = c.SetReadDeadline(time.Now().Add(timeout))
		_, _ = io.Copy(io.Discard, c.wire.Conn)
	}
	_ = c.Close()
}

// Close closes the socket at once. It never writes, so it never waits.
func (c *Conn) Close() error { return c.wire.Close() }

// Abort closes with RST, which no peer can mistake for the end of a body.
func (c *Conn) Abort() {
	if tcp, ok := c.wire.Conn.(*net.TCPConn); ok {
		_ = tcp.SetLinger(0)
	}
	_ = c.Close()
}
