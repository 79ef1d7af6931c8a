// Package socket adds to a poll.Conn what a relay needs from it: reads that hold
// no buffer between turns, writes that queue, TLS above both, small buffers in the
// kernel, and closes that do not destroy what was sent last.
//
// A connection remembers the first failure of any read or write. After that it
// writes nothing, and its input ends in that failure.
package socket

import (
	"crypto/tls"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/splitproxy/splitproxy/proxy/internal/poll"
)

// Conn is a connection as the protocol above sees it, decrypted if need be.
// One goroutine at a time may read it, and one may write it.
type Conn struct {
	poll.Conn
	// TLS is nil in plaintext.
	TLS *tls.Conn

	in    input
	sizes sizes

	corked, blocked     atomic.Bool
	written, backlogged atomic.Int64
	failure             atomic.Pointer[error] // the first, of any read or write

	mu               sync.Mutex // for the rest
	ended, gathering bool
	gathered         Buffer
	backlog          [][]byte
}

func New(conn poll.Conn) *Conn { return &Conn{Conn: conn} }

func (c *Conn) Secure() bool { return c.TLS != nil }

func (c *Conn) Scheme() string {
	if c.Secure() {
		return "https"
	}
	return "http"
}

// Direct reports whether a write reaches the kernel at once, and not by a goroutine.
func (c *Conn) Direct() bool {
	_, ok := c.Worker()
	return ok
}

// Err returns the first failure of any read or write.
func (c *Conn) Err() error {
	if first := c.failure.Load(); first != nil {
		return *first
	}
	return nil
}

// Fail remembers err if it is the first, and returns the first.
func (c *Conn) Fail(err error) error {
	c.failure.CompareAndSwap(nil, &err)
	return c.Err()
}

// Peer counts a connection that has failed as reset.
func (c *Conn) Peer() poll.PeerState {
	if c.Err() != nil {
		return poll.PeerReset
	}
	return c.Conn.Peer()
}

// NetConn returns the connection for code that knows only package net. Its reads
// wait only after Detach, and its writes never do.
func (c *Conn) NetConn() net.Conn {
	if c.TLS != nil {
		return c.TLS
	}
	return (*wire)(c)
}

// wire is the connection below TLS.
type wire Conn

func (w *wire) Close() error                   { return (*Conn)(w).Close() }
func (w *wire) LocalAddr() net.Addr            { return net.TCPAddrFromAddrPort(w.Local()) }
func (w *wire) RemoteAddr() net.Addr           { return net.TCPAddrFromAddrPort(w.Remote()) }
func (*wire) SetDeadline(time.Time) error      { return nil }
func (*wire) SetReadDeadline(time.Time) error  { return nil }
func (*wire) SetWriteDeadline(time.Time) error { return nil }

const (
	// A peer's kernel acknowledges bytes that its program has yet to read. We
	// allow for a reader this slow, in bytes a second, and a buffer this large.
	slowReader    = 100_000
	maxPeerBuffer = 6 << 20
	// So few bytes leave in the first flight.
	shortReply = 14 << 10
)

// Cork holds back the partial packet of later writes, so that the FIN can travel
// with it. The peer then cannot close first, which keeps TIME_WAIT off its side
// (rule 6). A close must follow.
func (c *Conn) Cork() { c.corked.Store(true) }

// CloseWrite tells the peer that nothing more will be sent.
func (c *Conn) CloseWrite() {
	if c.TLS != nil {
		_ = c.TLS.CloseWrite()
	}
	c.SendFIN()
}

// Brief reports whether all that was ever written leaves in the first flight, so
// that a close behind it cannot destroy it.
func (c *Conn) Brief() bool { return c.Direct() && c.written.Load() <= shortReply }

func (c *Conn) Written() int64 { return c.written.Load() }

// ReadingTime returns how long a slow peer may need for n bytes that its kernel has taken.
func ReadingTime(n int64) time.Duration {
	return time.Duration(min(n, maxPeerBuffer)) * time.Second / slowReader
}

// Close never writes, so it never waits. If some of what was written is lost, it aborts.
func (c *Conn) Close() error {
	c.Shut(c.Blocked() || c.Err() != nil)
	return nil
}

// Abort closes with RST, which no peer can mistake for the end of a body.
func (c *Conn) Abort() { c.Shut(true) }
