package grpcweb

import (
	"math/bits"
	"sync"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/splitproxy/splitproxy/proxy/internal/grpcwire"
)

// direction follows the messages that go one way.
type direction struct {
	limit      int
	count      prometheus.Counter
	text, gzip bool

	scanner grpcwire.Scanner
	tail    uint32 // the message's last four bytes so far
	credit  credit
}

// pass appends the messages in p to dst, by way of add. It stops at one that is
// too large, and takes that back whole if it began in p. A prefix goes on only
// once it is complete, and so judged.
func (d *direction) pass(dst, p []byte, add func(dst, part []byte, ends bool) []byte) (_ []byte, fits bool) {
	start := len(dst)
	for len(p) > 0 {
		part := d.scanner.Next(p)
		bytes := p[:part.Len]
		p = p[part.Len:]
		switch {
		case part.Begins:
			bytes, d.tail = d.scanner.Prefix(), 0
		case !part.Payload:
			continue
		default:
			for _, c := range bytes[max(0, len(bytes)-4):] {
				d.tail = d.tail<<8 | uint32(c)
			}
		}
		if d.size(part) > d.limit {
			return dst[:start], false
		}
		if dst = add(dst, bytes, part.Ends); part.Ends {
			d.count.Inc()
			start = len(dst)
		}
	}
	return dst, true
}

// size takes a gzip message's word for its size after decompression. Whoever
// decompresses it refuses one that lies.
func (d *direction) size(part grpcwire.Part) int {
	if part.Ends && d.gzip && d.scanner.Compressed() {
		return max(d.scanner.Length(), int(bits.ReverseBytes32(d.tail)))
	}
	return d.scanner.Length()
}

func appendPlain(dst, part []byte, _ bool) []byte { return append(dst, part...) }

// credit maps bytes that have left onto the bytes that they were made from, which
// base64 makes more or fewer. A sender is owed no more than still waits.
type credit struct {
	mu            sync.Mutex
	owed, waiting int
}

func (c *credit) left(n int) (release int) { return c.made(0, -n) }

func (c *credit) made(from, to int) (release int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.owed, c.waiting = c.owed+from, c.waiting+to
	release = max(0, c.owed-max(c.waiting, 0))
	c.owed -= release
	return release
}
