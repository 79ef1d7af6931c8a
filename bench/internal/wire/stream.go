package wire

import (
	"slices"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
)

// Fields is a header list.
type Fields []hpack.HeaderField

// Handler receives the events of one stream.
type Handler interface {
	// Field is called for each header and trailer, up to a request's path.
	Field(name, value string)
	// Data is valid only during the call.
	Data(data []byte)
	// Ended says that the peer has ended its side.
	Ended()
	// Closed comes last, with nil if the response was complete.
	Closed(err error)
}

type Stream struct {
	conn    *Conn
	handler Handler
	id      uint32
	window  int

	pending  []byte
	trailers Fields
	ending   bool // END_STREAM follows pending
	ended    bool
}

// Open starts a client's stream. Headers must follow at once.
func (c *Conn) Open(handler Handler) *Stream {
	c.lastID = (c.lastID + 1) | 1
	return c.open(handler)
}

func (c *Conn) open(handler Handler) *Stream {
	s := &Stream{conn: c, handler: handler, id: c.lastID, window: c.initialWindow}
	c.streams[s.id] = s
	return s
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
	flags := http2.FlagHeadersEndHeaders
	if end {
		flags |= http2.FlagHeadersEndStream
		s.ended = true
	}
	s.conn.frame(http2.FrameHeaders, flags, s.id, block)
}

// Send sends one frame's worth of data, once the windows hold it. The data of an
// earlier Send must have left, and this data must not change until it has.
func (s *Stream) Send(data []byte, end bool) {
	if s.pending, s.ending = data, end; !s.sendPending() {
		s.conn.waiting = append(s.conn.waiting, s)
	}
}

// Trailers ends the stream after the data that is still to leave.
func (s *Stream) Trailers(fields Fields) {
	s.trailers = fields
	if len(s.pending) == 0 {
		s.finish()
	}
}

func (c *Conn) sendWaiting() {
	waiting := c.waiting
	c.waiting = nil
	for _, s := range waiting {
		s.Send(s.pending, s.ending)
	}
}

func (s *Stream) sendPending() bool {
	n := len(s.pending)
	if n > min(s.window, s.conn.window) {
		return false
	}
	var flags http2.Flags
	if s.ending {
		flags, s.ended = http2.FlagDataEndStream, true
	}
	s.conn.frame(http2.FrameData, flags, s.id, s.pending)
	s.window -= n
	s.conn.window -= n
	s.pending = nil
	s.finish()
	return true
}

func (s *Stream) finish() {
	if s.trailers != nil {
		s.Headers(s.trailers, true)
	}
	if s.ended && s.conn.accept != nil {
		s.close(nil)
	}
}

func (s *Stream) peerEnded() {
	s.handler.Ended()
	if s.conn.accept != nil {
		return
	}
	if !s.ended {
		s.conn.numberFrame(http2.FrameRSTStream, s.id, int(http2.ErrCodeCancel))
	}
	s.close(nil)
}

func (s *Stream) close(err error) {
	c := s.conn
	delete(c.streams, s.id)
	if s.pending != nil {
		c.waiting = slices.DeleteFunc(c.waiting, func(other *Stream) bool { return other == s })
	}
	s.pending = nil
	s.handler.Closed(err)
}
