package h1

import (
	"github.com/splitproxy/splitproxy/proxy/internal/socket"
	"github.com/splitproxy/splitproxy/proxy/internal/stream"
)

// pipeRoom returns how many of the next bytes may come in a pipe: those of a fast
// body that need no framing, but never its last.
func (c *Conn) pipeRoom() int {
	room := int64(socket.WideBufferSize)
	if c.body.state == counted {
		room = min(room, c.body.remaining-1)
	} else if c.body.state != untilClose {
		return 0
	}
	if !c.wide || room < socket.BufferSize || !c.sock.Splices() {
		return 0
	}
	if handler, ok := c.reading.handler.(stream.PipeHandler); !ok || !handler.WantsPipes(c.reading) {
		return 0
	}
	return int(room)
}

func (c *Conn) readPipe(p stream.Pipe) {
	if c.body.state == counted {
		c.body.remaining -= int64(p.Len())
	}
	if s := c.reading; c.admit(s, p.Len(), false, false) {
		s.handler.(stream.PipeHandler).OnPipe(&c.batch, s, p)
	}
}

// TakesPipes implements stream.PipeWriter.
func (s *Stream) TakesPipes() bool {
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
	return s.conn.sock.Splices() && !s.chunked && s.offer == nil
}

// WritePipe implements stream.PipeWriter. Like write, it lets no more bytes pass
// for a body than its head has announced.
func (s *Stream) WritePipe(b *stream.Batch, p stream.Pipe) {
	c, n := s.conn, p.Len()
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case !s.writable():
	case !s.tunnel && s.remaining >= 0 && int64(n) > s.remaining:
		s.reset(b)
	default:
		s.remaining -= min(int64(n), max(s.remaining, 0))
		s.unsent += n
		c.out.AppendPipe(p)
		c.wrote(b)
	}
}
