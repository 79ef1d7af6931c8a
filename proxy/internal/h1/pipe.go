package h1

import (
	"github.com/splitproxy/splitproxy/proxy/internal/socket"
	"github.com/splitproxy/splitproxy/proxy/internal/stream"
)

// A body with no framing goes from socket to socket once this much of it has come
// in large reads. No buffers on the way hold as much, so its reader has been reading.
const spliceAfter = 16 << 20

// pipeRoom returns how many of the next bytes may come in a pipe, which never
// holds a body's last. It is for the reader.
func (c *Conn) pipeRoom() int {
	s, room := c.reading, int64(socket.PipeSize)
	if s == nil || s.bulk < spliceAfter || s.mayUpgrade || !c.link.Sock.Splices() {
		return 0
	}
	if c.body.state == counted {
		room = min(room, c.body.remaining-1)
	}
	handler, ok := s.handler.(stream.PipeHandler)
	if !ok || c.body.state > untilClose || !handler.WantsPipes(s) {
		return 0
	}
	c.link.Locked(func() { ok = s.widen() })
	if !ok {
		return 0
	}
	return int(room)
}

// widen costs a backend its connection, whose window cannot be taken back.
func (s *Stream) widen() bool {
	if s.done || s.tunnel || !s.conn.link.Widen() {
		return false
	}
	if s.conn.server == nil {
		s.makeLast()
	}
	return true
}

func (c *Conn) readPipe(p stream.Pipe) {
	if c.body.state == counted {
		c.body.remaining -= int64(p.Len())
	}
	if s := c.reading; c.admit(s, p.Len(), false, false) {
		s.handler.(stream.PipeHandler).OnPipe(c.link.Batch, s, p)
	}
}

func (s *Stream) TakesPipes() (takes bool) {
	l := s.conn.link
	l.Locked(func() { takes = l.Sock.Splices() && s.remaining != chunked && s.offer == nil && s.widen() })
	return takes
}

// WritePipe implements stream.PipeWriter. Like write, it lets no more bytes pass
// for a body than its head has announced.
func (s *Stream) WritePipe(b *stream.Batch, p stream.Pipe) {
	l, n := s.conn.link, p.Len()
	l.Locked(func() {
		switch {
		case !s.writable():
		case s.remaining >= 0 && int64(n) > s.remaining:
			s.reset(b)
		default:
			s.remaining -= min(int64(n), max(s.remaining, 0))
			s.unsent += n
			s.noteBytes(n, s.conn.server == nil)
			l.AppendPipe(p)
			l.Wrote(b)
		}
	})
}
