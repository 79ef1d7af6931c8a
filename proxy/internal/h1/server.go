package h1

import (
	"errors"
	"net/http"
	"time"

	"github.com/splitproxy/splitproxy/proxy/internal/budget"
	"github.com/splitproxy/splitproxy/proxy/internal/socket"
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
	// KeepAlive lets a connection carry more than one request.
	KeepAlive bool
	// Leaves, if set, reports whether a byte between requests begins another protocol.
	Leaves func(first byte) bool
}

// The reasons for which a server's connection ends in good order.
var (
	errLastResponse = errors.New("the last response was sent")
	errLastRequest  = errors.New("the client's last request was answered")
)

// NewServer answers a client whose first bytes may be buffered.
func NewServer(sock *socket.Conn, b *budget.Budget, server *Server) *Conn {
	return newConn(sock, b, server)
}

func (c *Conn) readRequest(in []byte) (int, error) {
	c.mu.Lock()
	s, stopped := c.current, c.closeErr != nil
	tunnel, failed := s != nil && s.tunnel, s != nil && !s.gotEnd
	if s != nil {
		s.final = false
	}
	c.mu.Unlock()
	switch {
	case stopped || failed:
		return len(in), nil
	case tunnel:
		c.reading, c.body = s, body{state: untilClose}
		return c.readBody(in)
	case s != nil:
		return 0, nil
	case !c.block.begun() && c.server.Leaves != nil && c.server.Leaves(in[0]):
		return 0, stream.ErrHandover
	}
	if n := c.skipBlanks(in); n > 0 {
		if !c.used { // later ones may only trail a body
			c.sock.SetAlarm(c.server.HeaderTimeout)
		}
		return n, nil
	}
	text, n, whole, err := c.takeHead(in, parseRequestLine)
	if whole || err != nil {
		c.accept(text, in[n:], err)
		return n, nil
	}
	c.sock.SetAlarm(c.server.HeaderTimeout)
	c.mu.Lock()
	c.begun = true
	c.mu.Unlock()
	return n, nil
}

// accept starts a stream for a head, even for one that must be refused. After
// that, no byte is read as a request.
func (c *Conn) accept(text string, rest []byte, refusal error) {
	c.sock.ClearAlarm()
	c.blanks = 0
	head := stream.NewHead(stream.HTTP11)
	defer head.Free()
	if head.Scheme = "http"; c.sock.Secure() {
		head.Scheme = "https"
	}
	hop, err := parseRequest(text, head)
	c.body = newBody(hop.chunked, head.Length)
	if refusal != nil {
		err = refusal
	} else if err == nil {
		err = c.body.check(rest)
	}
	s := &Stream{
		conn: c, headOnly: head.Method == http.MethodHead, http10: head.Version == stream.HTTP10,
		upgrading: head.Upgrade != "", gotEnd: err == nil && c.body.state == ended,
	}
	// The hop in front may disagree on where a chunked or HTTP/1.0 request ends,
	// or on whether an upgrade took place. What follows cannot be trusted.
	s.last = !c.server.KeepAlive || hop.close || hop.chunked || s.upgrading || head.Method == http.MethodConnect
	s.final = hop.close && s.gotEnd && !s.upgrading && len(rest) == 0
	end := s.gotEnd && !s.upgrading

	c.mu.Lock()
	stopped := c.closeErr != nil
	if !stopped {
		c.current, c.begun, c.used = s, false, true
	}
	c.mu.Unlock()
	if stopped {
		return
	}
	if err == nil && c.body.state != ended {
		c.reading = s
		if c.awaiting = hop.expectsContinue; c.awaiting {
			c.sock.SetAlarm(continueTimeout)
		}
	}
	c.server.Accept(&c.batch, s, stream.Request{Head: head, End: end, Err: err})
}

// failRequest gives up on a body. The stream may still carry an answer.
func (c *Conn) failRequest(err error) {
	s := c.reading
	c.reading, c.block = nil, block{}
	s.handler.OnFault(&c.batch, s, err)
}

func (c *Conn) onAlarm() {
	c.sock.ClearAlarm()
	if !c.awaiting {
		c.accept(c.block.abandon(), nil, stream.LimitHeaderTimeout)
		return
	}
	c.awaiting = false
	c.mu.Lock()
	defer c.mu.Unlock()
	if s := c.current; s != nil && !s.answered && !s.continued {
		c.out.Bytes = append(c.out.Bytes, continueReply...)
		c.wrote(&c.batch)
	}
}

// WriteHead sends a response's head.
func (s *Stream) WriteHead(b *stream.Batch, head *stream.Head, end bool) {
	c := s.conn
	c.mu.Lock()
	defer c.mu.Unlock()
	if s.done || s.answered || c.away || s.http10 && head.Interim() {
		return
	}
	length, last := int64(stream.UnknownLength), false
	switch {
	case head.Interim():
		s.continued = s.continued || head.Status == http.StatusContinue
	case head.Status == http.StatusSwitchingProtocols:
		s.answered, s.tunnel, s.remaining = true, true, stream.UnknownLength
		c.unpark()
	default:
		length, last = s.beginResponse(head, end), s.last
	}
	c.out.Grow(head.Size() + framingRoom)
	c.out.Bytes = appendResponse(c.out.Bytes, head, length, s.chunked, last)
	c.wrote(b)
	if end || s.answered && !s.chunked && s.remaining == 0 {
		s.endBody(b, nil)
	}
}

// beginResponse chooses the framing, and returns the length to state.
func (s *Stream) beginResponse(head *stream.Head, end bool) (length int64) {
	// The rest of an unread body must never be taken for a request.
	s.answered, s.last = true, s.last || s.conn.retiring || !s.gotEnd
	switch length = head.Length; {
	case head.Status == http.StatusNoContent:
		return stream.UnknownLength
	case s.headOnly || head.Status == http.StatusNotModified:
		return length
	case end:
		return 0
	}
	s.remaining, s.chunked = length, length < 0 && !s.http10
	return length
}

// onResponseSent completes a stream, and decides whether the connection goes on.
func (s *Stream) onResponseSent(b *stream.Batch) {
	c := s.conn
	if s.last {
		_ = c.sock.CloseWrite()
	}
	switch {
	case c.eof && !s.tunnel: // Finish finds out whether the client was still there
		c.stop(errLastResponse)
		return
	case s.final:
		c.stop(errLastRequest)
	case s.last:
		c.stop(errLastResponse)
	default:
		c.unpark()
	}
	s.close(b, nil)
}

// hangUp closes a client's socket without destroying what it has yet to read (rule 6).
func (c *Conn) hangUp() {
	c.sock.BlockWrites(closeTimeout)
	if errors.Is(c.closeErr, errLastRequest) {
		c.sock.Finish(lingerTimeout)
	} else {
		c.sock.Linger(lingerTimeout)
	}
}

// Retire makes the next response the last.
func (c *Conn) Retire() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.retiring = true
}

// Idle reports whether the client has all that it asked for.
func (c *Conn) Idle() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.idle()
}

func (c *Conn) idle() bool {
	return c.current == nil && (!c.begun || c.away) && c.sock.Delivered()
}

// CloseIfIdle ends an idle connection with a bare FIN (rule 7).
func (c *Conn) CloseIfIdle() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.idle() {
		c.stop(stream.ErrClosed)
	}
}
