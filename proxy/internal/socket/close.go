package socket

import (
	"errors"
	"io"
	"os"
	"time"

	"github.com/splitproxy/splitproxy/proxy/internal/poll"
)

const (
	// A peer's kernel acknowledges bytes that its program has yet to read. We
	// allow for a reader this slow, in bytes a second, and a buffer this large.
	slowReader    = 100_000
	maxPeerBuffer = 6 << 20
	// So few bytes leave in the first flight.
	shortReply = 14 << 10

	// A reader that has bytes to take may pause for so many timeouts.
	maxPauses = 12

	maxDeliveryPoll = 100 * time.Millisecond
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
	c.sendFIN()
}

// Brief reports whether all that was ever written leaves in the first flight, so
// that a close behind it cannot destroy it.
func (c *Conn) Brief() bool { return c.Direct() && c.written.Load() <= shortReply }

// ReadingTime returns how long a slow peer may need for n bytes that its kernel has taken.
func ReadingTime(n int64) time.Duration {
	return time.Duration(min(n, maxPeerBuffer)) * time.Second / slowReader
}

// Linger follows Detach. It sends a bare FIN, and closes once the peer has closed too. To close
// sooner would answer its next byte with RST, which can destroy a reply that it
// has not read yet (rule 6). The peer has timeout, and time to read what we wrote.
// What it never takes is dropped, or the kernel would keep it uncharged.
func (c *Conn) Linger(timeout time.Duration) {
	if c.sendFIN(); c.HalfCloses() {
		c.Shut(c.Err() != nil || !c.awaitClose(timeout))
		return
	}
	// The peer may be waiting for the close, so we read only while it keeps sending.
	c.AwaitDelivery(timeout)
	for end := poll.Now() + timeout; poll.Now() < end; {
		if n, closed := c.discardFor(timeout / 10); n == 0 || closed {
			break
		}
	}
	_ = c.Close()
}

func (c *Conn) discardFor(timeout time.Duration) (n int64, closed bool) {
	w := c.in.waiter
	w.deadline = poll.Now() + timeout
	n, err := io.Copy(io.Discard, w)
	return n, !errors.Is(err, os.ErrDeadlineExceeded)
}

func (c *Conn) awaitClose(timeout time.Duration) (delivered bool) {
	patience := ReadingTime(c.written.Load())
	for pending, pauses := -1, 0; pauses < maxPauses; pauses++ {
		if _, closed := c.discardFor(timeout + patience); closed {
			return c.Brief() && c.Backlog() == 0 || c.AwaitDelivery(maxPauses*timeout+patience)
		}
		before := pending
		if pending = c.Undelivered(); pending == 0 {
			return true
		} else if pending != before {
			pauses = 0
		}
	}
	return false
}

// AwaitDelivery waits until the peer has acknowledged all that was written. It
// gives up at a reset, or after timeout without progress.
func (c *Conn) AwaitDelivery(timeout time.Duration) (delivered bool) {
	pending, since := 0, time.Now()
	for pause := time.Millisecond; c.Peer() != poll.PeerReset; pause = min(2*pause, maxDeliveryPoll) {
		switch n := c.Undelivered(); {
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

// Close never writes, so it never waits. If some of what was written is lost, it aborts.
func (c *Conn) Close() error {
	c.Shut(c.Blocked() || c.Err() != nil)
	return nil
}

// Abort closes with RST, which no peer can mistake for the end of a body.
func (c *Conn) Abort() { c.Shut(true) }
