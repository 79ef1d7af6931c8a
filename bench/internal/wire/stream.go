package wire

import (
	"slices"

	"golang.org/x/net/http2"
)

// highWater is how much output long messages may queue, and so the most that
// a short one waits behind.
const highWater = 128 << 10

// Handler receives the events of one stream.
type Handler interface {
	// Field is called for each header and trailer, up to a request's path.
	Field(name, value string)
	// Data is valid only during the call.
	Data(data []byte)
	// Ended says that the peer has ended its side.
	Ended()
	// Closed comes last, with nil if the response was complete. The Stream
	// may then be used again.
	Closed(err error)
}

// Stream is one HTTP/2 stream. Its owner supplies the storage.
type Stream struct {
	conn     *Conn
	handler  Handler
	id       uint32
	window   int
	received int

	pending  []byte
	repeated []byte
	trailers Fields
	ending   bool // END_STREAM follows pending
	ended    bool
	waiting  bool
}

// Open starts a client's stream. Headers must follow at once.
func (c *Conn) Open(s *Stream, handler Handler) {
	c.lastID = (c.lastID + 1) | 1
	c.open(s, handler)
}

func (c *Conn) open(s *Stream, handler Handler) {
	*s = Stream{conn: c, handler: handler, id: c.lastID, window: c.initialWindow}
	c.streams[s.id] = s
}

// Headers sends a list that fits in one frame.
func (s *Stream) Headers(fields Fields, end bool) { s.Block(s.conn.encoder.encode(fields), end) }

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

// Send sends data as the windows allow. The data of an earlier Send must have
// left, and this data must not change until it has.
func (s *Stream) Send(data []byte, end bool) {
	s.pending, s.ending = data, end
	s.turn()
	if len(s.pending) > 0 && !s.waiting {
		s.waiting = true
		s.conn.waiting = append(s.conn.waiting, s)
	}
}

// Repeat sends data again and again until the stream is closed.
func (s *Stream) Repeat(data []byte) {
	s.repeated = data
	s.Send(data, false)
}

// Trailers ends the stream after the data that is still to leave.
func (s *Stream) Trailers(fields Fields) {
	s.trailers = fields
	if len(s.pending) == 0 {
		s.finish()
	}
}

// Drained gives the waiting streams a frame each, in turn.
func (c *Conn) Drained() {
	for blocked := 0; blocked < len(c.waiting) && c.socket.Queued() < highWater; {
		s := c.waiting[0]
		c.waiting, s.waiting = slices.Delete(c.waiting, 0, 1), false
		if s.turn() {
			blocked = 0
		} else {
			blocked++
		}
		if len(s.pending) > 0 {
			c.waiting, s.waiting = append(c.waiting, s), true
		}
	}
}

// turn sends one frame, if the windows allow.
func (s *Stream) turn() bool {
	n := min(len(s.pending), maxFrameSize, s.window, s.conn.window)
	if n <= 0 {
		return false
	}
	var flags http2.Flags
	if n == len(s.pending) && s.ending {
		flags, s.ended = http2.FlagDataEndStream, true
	}
	s.conn.frame(http2.FrameData, flags, s.id, s.pending[:n])
	s.window -= n
	s.conn.window -= n
	if s.pending = s.pending[n:]; len(s.pending) == 0 {
		s.pending = s.repeated
		s.finish()
	}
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
	if s.waiting {
		c.waiting = slices.DeleteFunc(c.waiting, func(other *Stream) bool { return other == s })
	}
	s.pending = nil
	s.handler.Closed(err)
}
