package socket

import (
	"slices"

	"github.com/splitproxy/splitproxy/proxy/internal/panics"
)

// maxRecord is the most plaintext that one TLS record holds.
const maxRecord = 16 << 10

func (c *Conn) Backlog() int { return int(c.backlogged.Load()) }

// Blocked reports whether what is written now would have to wait.
func (c *Conn) Blocked() bool { return c.blocked.Load() }

// Write never waits: what the kernel will not take joins a backlog. It sends TLS
// records together, in as few system calls as plaintext. After any failure, which
// Err gives, it sends nothing, because that would leave a hole.
func (c *Conn) Write(p []byte) {
	if c.TLS == nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.accept(p)
		return
	}
	for part := range slices.Chunk(p, largeOutput-tlsOverhead) {
		several := len(part) > maxRecord
		if several {
			c.gather(true)
		}
		if _, err := c.TLS.Write(part); err != nil { // which may be TLS's own
			_ = c.Fail(err)
		}
		if several {
			c.gather(false)
		}
	}
}

// gather has the wire collect what it is given or, with false, send that.
func (c *Conn) gather(on bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	defer c.gathered.Free()
	c.gathering = on
	c.accept(c.gathered.Bytes)
}

func (w *wire) Write(p []byte) (int, error) {
	c := (*Conn)(w)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.gathering {
		return c.gathered.Write(p)
	}
	c.accept(p)
	return len(p), c.Err()
}

// accept sends what it can, and queues the rest.
func (c *Conn) accept(p []byte) {
	if len(p) == 0 || c.Err() != nil {
		return
	}
	c.written.Add(int64(len(p)))
	rest := p
	if !c.Blocked() {
		n, err := c.Send(p, c.corked.Load())
		if rest = p[n:]; err != nil {
			_ = c.Fail(err)
			return
		}
	}
	// To learn now that the kernel is full keeps the next write out of the backlog.
	if len(rest) > 0 || len(p) >= maxUnsent && c.full() {
		c.enqueue(rest)
	}
}

// full counts no corked bytes, which wait for a FIN that would wait for them.
func (c *Conn) full() bool { return !c.corked.Load() && c.Full() }

func (c *Conn) enqueue(p []byte) {
	if last := len(c.backlog) - 1; last >= 0 && len(c.backlog[last]) < maxRecord {
		c.backlog[last] = append(c.backlog[last], p...)
	} else if len(p) > 0 {
		c.backlog = append(c.backlog, slices.Clone(p))
	}
	c.backlogged.Add(int64(len(p)))
	c.blocked.Store(true)
}

// Push sends what it can of the backlog, in each turn that is writable. It reports
// whether some has left, or the connection is no longer blocked, or has failed.
func (c *Conn) Push() (news bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	before := c.Backlog()
	if !c.Blocked() {
		return false
	}
	if crash := panics.Guard(c.sendBacklog); crash != nil {
		_ = c.Fail(crash)
	}
	switch {
	case c.Err() != nil:
		c.backlogged.Store(0)
	case len(c.backlog) == 0 && c.ended:
		c.Conn.SendFIN()
	case len(c.backlog) == 0 && !c.full():
	default:
		return c.Backlog() != before
	}
	c.backlog = nil
	c.blocked.Store(false)
	return true
}

func (c *Conn) sendBacklog() {
	for len(c.backlog) > 0 && c.Err() == nil {
		n, err := c.Send(c.backlog[0], c.corked.Load())
		if err != nil {
			_ = c.Fail(err)
		}
		if c.backlogged.Add(-int64(n)); n == 0 {
			return
		}
		if c.backlog[0] = c.backlog[0][n:]; len(c.backlog[0]) == 0 {
			c.backlog[0], c.backlog = nil, c.backlog[1:]
		}
	}
}

// SendFIN goes behind the backlog if there is one. After a failure it does not go,
// because the peer would take what it has for the whole.
func (c *Conn) SendFIN() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ended || c.Err() != nil || !c.HalfCloses() {
		return
	}
	if c.ended = true; len(c.backlog) == 0 {
		c.Conn.SendFIN()
	}
}
