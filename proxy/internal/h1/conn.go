// Package h1 is HTTP/1 on a link, in either role, built for relaying. It
// knows nothing of gRPC or of pools.
//
// It is strict about framing and transparent about all else: it refuses whatever
// two parsers could frame differently, passes on what they could not, and always
// writes the framing afresh. Sections named in comments are RFC 9112's, and rules
// are the main port's, from docs/architecture.md.
//
// A connection has one reader, and at most one stream at a time.
// HTTP/1 has no window, so the reader parks while bytes that it has delivered
// are unreleased, and the kernel holds back the peer.
package h1

import (
	"errors"

	"github.com/splitproxy/splitproxy/proxy/internal/link"
	"github.com/splitproxy/splitproxy/proxy/internal/stream"
)

var (
	errUnasked   = errors.New("the backend sent bytes that no request had asked for")
	errPeerReset = errors.New("the peer reset the connection")
	errSilent    = errors.New("one side closed, and the other stayed silent")
	errAbandoned = errors.New("the stream was abandoned")
)

// phase is where a connection stands among its heads.
type phase uint8

const (
	fresh   phase = iota // it has carried nothing
	begun                // some of a request's head, or of a response, has arrived
	between              // the last of those is whole
)

// Conn is HTTP/1 on a link. It implements link.Codec.
type Conn struct {
	link   *link.Link
	server *Server // nil in the client role

	// These belong to the reader.
	block   block
	body    body
	reading *Stream // whose body is being read
	blanks  int     // bytes of empty lines before this head

	// These are under the link's lock.
	current       *Stream
	phase         phase
	writtenBefore int64 // the current request, in the client role
}

func (c *Conn) Finish(cause error) error {
	c.block, c.reading = block{}, nil
	if s := c.current; s != nil {
		if c.server == nil {
			cause = c.explain(s, cause)
		}
		s.close(c.link.Batch, cause)
	}
	return cause
}

func (c *Conn) OnWrite(b *stream.Batch) {
	if s := c.current; s != nil {
		if s.silent = 0; c.link.Drained() {
			s.onDrained(b)
		}
	}
}

// OnProgress keeps the other side's stream alive too.
func (c *Conn) OnProgress(b *stream.Batch) {
	if s := c.current; s != nil && s.out >= sending { // any bytes before that were another's
		s.silent = 0
		b.Sent(s.handler, s, 0)
	}
}

// OnRetire implements link.Codec. The next response says that it is the last.
func (*Conn) OnRetire(*stream.Batch) {}

func (c *Conn) Idle() bool { return c.current == nil && (c.phase != begun || c.link.Stopped()) }

func (c *Conn) Stalled() bool {
	if s := c.current; s != nil {
		return s.in == receiving && s.out < sending
	}
	return c.phase != between
}
