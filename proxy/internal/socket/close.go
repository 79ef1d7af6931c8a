package socket

import (
	"crypto/tls"
	"errors"
	"io"
	"os"
	"time"
)

const (
	// A peer's kernel acknowledges bytes that its program has yet to read. We
	// allow for a reader this slow, in bytes a second, and a buffer this large.
	slowReader    = 100_000
	maxPeerBuffer = 6 << 20
	// So few bytes leave in the first flight.
	shortReply = 14 << 10

	maxDeliveryPoll = 100 * time.Millisecond
)

// Cork holds back the partial packet of later writes, so that the FIN can travel
// with it. The peer then cannot close first, which keeps TIME_WAIT off its side
// (rule 6). A close must follow.
func (c *Conn) Cork() { c.wire.corked.Store(true) }

// CloseWrite tells the peer that nothing more will be sent.
func (c *Conn) CloseWrite() error {
	if secure, ok := c.Conn.(*tls.Conn); ok {
		_ = secure.CloseWrite()
	}
	return c.wire.closeWrite()
}

// BlockWrites undoes QueueWrites, and waits up to timeout for the backlog to leave.
func (c *Conn) BlockWrites(timeout time.Duration) {
	c.wire.setQueueing(nil)
	if c.Backlog() > 0 {
		_ = c.SetWriteDeadline(time.Now().Add(timeout))
		c.wire.draining.Wait()
		_ = c.SetWriteDeadline(time.Time{})
	}
}

// Finish follows CloseWrite, on a connection whose peer has said that it will send no more.
func (c *Conn) Finish(timeout time.Duration) {
	if c.FinishesAtOnce() {
		_ = c.Close()
	} else {
		c.Linger(timeout)
	}
}

// FinishesAtOnce reports whether Finish would not wait.
func (c *Conn) FinishesAtOnce() bool { return c.wire.written.Load() <= shortReply && c.wire.raw != nil }

// Linger sends a bare FIN, and closes once the peer has closed too. To close
// sooner would answer its next byte with RST, which can destroy a reply that it
// has not read yet (rule 6). The peer has timeout, and time to read what we wrote.
func (c *Conn) Linger(timeout time.Duration) {
	defer func() { _ = c.Close() }()
	if errors.Is(c.wire.closeWrite(), errors.ErrUnsupported) {
		c.discardUntilPause(timeout)
		return
	}
	unread := min(c.wire.written.Load(), maxPeerBuffer)
	patience := timeout + time.Duration(unread)*time.Second/slowReader
	for pending := -1; ; {
		_ = c.SetReadDeadline(time.Now().Add(patience))
		_, err := io.Copy(io.Discard, struct{ io.Reader }{c.wire.Conn})
		if err == nil && unread > shortReply {
			c.AwaitDelivery(timeout)
		}
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			return
		}
		before := pending
		if pending = c.Unacknowledged(); pending == 0 || pending == before {
			return
		}
	}
}

// discardUntilPause is for a wrapped connection that hides CloseWrite. Its peer
// may be waiting for the close, so we read only while it keeps sending.
func (c *Conn) discardUntilPause(timeout time.Duration) {
	for end := time.Now().Add(timeout); time.Now().Before(end); {
		_ = c.SetReadDeadline(time.Now().Add(timeout / 10))
		if n, err := io.Copy(io.Discard, c.wire.Conn); n == 0 || err == nil {
			return
		}
	}
}

// AwaitDelivery waits until the peer has acknowledged all that was written. It
// gives up at a reset, or after timeout without progress.
func (c *Conn) AwaitDelivery(timeout time.Duration) (delivered bool) {
	pending, since := 0, time.Now()
	for pause := time.Millisecond; c.peerState() != PeerReset; pause = min(2*pause, maxDeliveryPoll) {
		switch n := c.Unacknowledged(); {
		case n == 0:
			return true
		case n != pending:
			pending, since = n, time.Now()
		case time.Since(since) > timeout:
			return false
		}
		time.Sleep(pause)
	}
	return false
}

func (c *Conn) peerState() (state PeerState) {
	c.wire.control(func(fd uintptr) { state = peerState(fd, c.wire.ended.Load()) })
	return state
}

// Close closes the socket. It never writes, so it never waits.
func (c *Conn) Close() error { return c.driver.Close() }

// Abort closes with RST, which no peer can mistake for the end of a body.
func (c *Conn) Abort() {
	if tcp, ok := c.wire.Conn.(interface{ SetLinger(int) error }); ok {
		_ = tcp.SetLinger(0)
	}
	_ = c.Close()
}
