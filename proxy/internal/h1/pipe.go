package h1

import (
	"github.com/splitproxy/splitproxy/proxy/internal/socket"
	"github.com/splitproxy/splitproxy/proxy/internal/stream"
)

// A body with no framing goes from socket to socket once this much of it has come
// in large reads. No buffers on the way hold as much, so its reader has been reading.
const spliceAfter = 16 << 20

// splice moves the next bytes of a body, but never its last, to the stream that they
// are for. If it moves none, a read goes on.
func (c *Conn) splice() (int, error) {
	s, room := c.reading, int64(socket.PipeSize)
	if c.body.state == counted {
		room = min(room, c.body.remaining-1)
	}
	handler, ok := s.handler.(stream.Bypasser)
	if !ok || room == 0 || c.body.state > untilClose || !c.link.Sock.Splices() {
		return 0, nil
	}
	to, ok := handler.Bypass(s, 0).(*Stream)
	if !ok || !to.widen() || !s.widen() {
		return 0, nil
	}
	pipe, err := c.link.Sock.ReadPipe(int(room))
	if pipe == nil {
		return 0, err
	}
	defer pipe.Free()
	n := pipe.Len()
	if c.body.remaining -= int64(n); c.admit(s, n, false, false) {
		handler.Bypass(s, n)
		to.writePipe(c.link.Batch, pipe)
	}
	return n, nil
}

// widen readies a stream for pipes. It costs a backend its connection, whose window
// cannot be taken back.
func (s *Stream) widen() (ok bool) {
	l := s.conn.link
	l.Locked(func() {
		plain := !s.done && !s.tunnel && !s.mayUpgrade && s.offer == nil && s.remaining != chunked
		if ok = plain && l.Sock.Splices() && l.Widen(); ok && s.conn.server == nil {
			s.makeLast()
		}
	})
	return ok
}

// writePipe, like write, lets no more bytes pass for a body than its head has announced.
func (s *Stream) writePipe(b *stream.Batch, p *socket.Pipe) {
	l, n := s.conn.link, p.Len()
	l.Locked(func() {
		switch {
		case !s.writable():
		case s.remaining >= 0 && int64(n) > s.remaining:
			s.reset(b)
		default:
			l.AppendPipe(p)
			s.remaining -= min(int64(n), max(s.remaining, 0))
			s.wrote(b, n)
		}
	})
}
