package wire

import (
	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
)

type Fields []hpack.HeaderField

type Handler interface {
	// Field is called for each header and trailer, up to a request's path.
	Field(name, value string)
	// Data is valid only during the call.
	Data(data []byte)
	// Closed comes last, with nil if the peer has ended its side.
	Closed(err error)
}

// Stream carries a page at most, so it never waits for a window of its own.
type Stream struct {
	conn    *Conn
	handler Handler
	id      uint32
}

// Open starts a client's stream. Headers must follow at once.
func (c *Conn) Open(handler Handler) *Stream {
	c.lastID = (c.lastID + 1) | 1
	c.streams[c.lastID] = &Stream{c, handler, c.lastID}
	return c.streams[c.lastID]
}

// Headers sends a list that fits in one frame.
func (s *Stream) Headers(fields Fields, end bool) {
	c := s.conn
	c.block.Reset()
	for _, field := range fields {
		_ = c.encoder.WriteField(field) // a bytes.Buffer does not fail
	}
	s.Block(c.block.Bytes(), end)
}

// Block sends headers that are already encoded. A connection that uses it
// cannot use Headers too.
func (s *Stream) Block(block []byte, end bool) {
	s.conn.sendInTurn(frame{http2.FrameHeaders, http2.FlagHeadersEndHeaders | endFlag(end), s.id, block})
}

// Send sends one frame's worth of data.
func (s *Stream) Send(data []byte, end bool) {
	s.conn.sendInTurn(frame{http2.FrameData, endFlag(end), s.id, data})
}

func endFlag(end bool) http2.Flags {
	if end {
		return http2.FlagDataEndStream
	}
	return 0
}

func (s *Stream) close(err error) {
	delete(s.conn.streams, s.id)
	s.handler.Closed(err)
}
