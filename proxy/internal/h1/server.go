package h1

import (
	"errors"
	"net/http"
	"time"

	"github.com/splitproxy/splitproxy/proxy/internal/link"
	"github.com/splitproxy/splitproxy/proxy/internal/stream"
)

const (
	// lingerTimeout is how long a client may go on sending after our last
	// response, and so how long it has to notice that response (rule 6).
	lingerTimeout = 5 * time.Second
	// continueTimeout is how long a client waits for a backend that ignores Expect.
	continueTimeout = time.Second
)

// Server is the server role's configuration. Its Accept must call Handle.
type Server struct {
	Accept stream.Accept
	// HeaderTimeout limits the time from a head's first byte to its last.
	HeaderTimeout time.Duration
	KeepAlive     bool
	// Plain means that no TLS lies on either side of us.
	Plain bool
	// Leaves, if set, reports whether a byte between requests begins another protocol.
	Leaves func(first byte) bool
}

// errLastResponse ends a server's connection in good order.
var errLastResponse = errors.New("the last response was sent")

// NewServer answers a client whose first bytes may be buffered.
func NewServer(l *link.Link, server *Server) *Conn {
	l.Linger = lingerTimeout
	return &Conn{link: l, server: server}
}

func (c *Conn) readRequest(in []byte) (int, error) {
	var s *Stream
	discard, tunnelling, first := true, false, false
	c.link.Locked(func() {
		if s = c.current; s != nil {
			s.sequel, tunnelling = min(s.sequel, closes), s.tunnel
		}
		discard, first = c.link.Stopped() || s != nil && s.in == receiving, c.phase == fresh
	})
	switch {
	case discard:
		return len(in), nil
	case tunnelling:
		c.reading, c.body = s, body{state: untilClose}
		return c.readBody(in)
	case s != nil:
		return 0, nil
	case !c.block.begun() && c.server.Leaves != nil && c.server.Leaves(in[0]):
		return 0, stream.ErrHandover
	}
	if n := c.skipBlanks(in); n > 0 {
		if first { // later ones may only trail a body
			c.link.SetAlarm(c.server.HeaderTimeout)
		}
		return n, nil
	}
	text, n, whole, err := c.takeHead(in, parseRequestLine)
	if whole || err != nil {
		c.accept(text, in[n:], err)
		return n, nil
	}
	c.link.SetAlarm(c.server.HeaderTimeout)
	c.link.Locked(func() { c.phase = begun })
	return n, nil
}

// accept starts a stream for a head, even for one that must be refused. After
// that, no byte is read as a request.
func (c *Conn) accept(text string, rest []byte, refusal error) {
	l := c.link
	l.ClearAlarm()
	c.blanks = 0
	head := stream.NewHead(stream.HTTP11)
	defer head.Free()
	head.Scheme = l.Sock.Scheme()
	hop, err := parseRequest(text, head)
	c.body = newBody(hop.chunked, head.Length)
	if refusal != nil {
		err = refusal
	} else if err == nil {
		err = c.body.check(rest)
	}
	s := &Stream{conn: c, headOnly: head.Method == http.MethodHead, http10: head.Version == stream.HTTP10, mayUpgrade: head.Upgrade != ""}
	if s.plain = c.server.Plain; err == nil && c.body.state == ended {
		s.in = received
	}
	end := s.in == received && !s.mayUpgrade
	switch {
	case hop.close && end && len(rest) == 0:
		s.sequel = closesByBoth
		l.Sock.Relax()
	// The hop in front may disagree on where a chunked or HTTP/1.0 request ends,
	// or on whether an upgrade took place. What follows cannot be trusted.
	case !c.server.KeepAlive || hop.close || hop.chunked || s.mayUpgrade || head.Method == http.MethodConnect:
		s.sequel = closes
	}

	started := false
	l.Locked(func() {
		if started = !l.Stopped(); started {
			c.current, c.phase = s, between
		}
	})
	if !started {
		return
	}
	if err == nil && c.body.state != ended {
		if c.reading = s; hop.expectsContinue {
			l.SetAlarm(continueTimeout)
		}
	}
	c.server.Accept(l.Batch, s, stream.Request{Head: head, End: end, Err: err})
}

// failRequest gives up on a body. The stream may still carry an answer.
func (c *Conn) failRequest(err error) {
	s := c.reading
	c.reading, c.block = nil, block{}
	c.link.ClearAlarm()
	s.handler.OnFault(c.link.Batch, s, err)
}

// onAlarm ends the wait for a head, or for 100 Continue.
func (c *Conn) onAlarm() {
	l := c.link
	if l.ClearAlarm(); c.reading == nil {
		c.accept(c.block.abandon(), nil, stream.LimitHeaderTimeout)
		return
	}
	l.Locked(func() {
		if c.reading.out == unanswered {
			_, _ = l.Out.Write([]byte(continueReply))
			l.Wrote(l.Batch)
		}
	})
}

func (s *Stream) WriteHead(b *stream.Batch, head *stream.Head, end bool) {
	s.conn.link.Locked(func() {
		if !s.done && s.out < sending && (!s.http10 || !head.Interim()) {
			s.writeHead(b, head, end)
		}
	})
}

func (s *Stream) writeHead(b *stream.Batch, head *stream.Head, end bool) {
	l := s.conn.link
	length, last := int64(stream.UnknownLength), false
	switch {
	case head.Status == http.StatusContinue:
		s.out = continued
	case head.Interim():
	case head.Status == http.StatusSwitchingProtocols:
		s.out, s.tunnel, s.remaining = sending, true, unframed
		l.Unpark()
	default:
		length = s.beginResponse(head, end)
		last = s.sequel != keepAlive
	}
	s.noteBytes(0, false)
	l.Out.Grow(head.Size() + framingRoom)
	l.Out.Bytes = appendResponse(l.Out.Bytes, head, length, s.remaining == chunked, last)
	l.Wrote(b)
	if end || s.out == sending && s.remaining == 0 {
		s.endBody(b, nil)
	}
}

// beginResponse chooses the framing, and returns the length to state.
func (s *Stream) beginResponse(head *stream.Head, end bool) (length int64) {
	// The rest of an unread body must never be taken for a request.
	if s.out = sending; s.conn.link.Retiring() || s.in == receiving {
		s.makeLast()
	}
	switch length = head.Length; {
	case head.Status == http.StatusNoContent:
		return stream.UnknownLength
	case s.headOnly || head.Status == http.StatusNotModified:
		return length
	case end:
		return 0
	}
	if s.remaining = length; length < 0 && !s.http10 {
		s.remaining = chunked
	}
	return length
}

// onResponseSent completes a stream, and decides whether the connection goes on.
func (s *Stream) onResponseSent(b *stream.Batch) {
	l := s.conn.link
	// A close with bytes unread would be a reset (rule 6).
	over := s.sequel == closesByBoth && l.Sock.Brief() && l.Sock.Quiet()
	if s.sequel != keepAlive && (!over || l.Sock.Secure()) {
		l.Sock.CloseWrite() // the link finds a failure
	}
	switch {
	case s.in == peerEnded && !s.tunnel: // park waits for the acknowledgement
		l.Unpark()
		return
	case over: // the client has had all, and has no more to say
		l.Stop(errLastResponse)
		l.Sock.Shut(false)
	case s.sequel != keepAlive:
		l.Stop(errLastResponse)
	default:
		l.Unpark()
	}
	s.close(b, nil)
}
