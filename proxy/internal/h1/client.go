package h1

import (
	"errors"
	"net/http"
	"net/textproto"
	"strings"

	"github.com/splitproxy/splitproxy/proxy/internal/budget"
	"github.com/splitproxy/splitproxy/proxy/internal/link"
	"github.com/splitproxy/splitproxy/proxy/internal/socket"
	"github.com/splitproxy/splitproxy/proxy/internal/stream"
)

// Lender is whoever keeps a client's connection between requests.
type Lender interface {
	// Return takes the connection back, once for each Open that succeeded. It
	// must not wait. If the connection is not reusable, it is closing already.
	Return(c *Conn, reusable bool)
}

// loan is a second handler of a stream's close, which returns the connection outside the lock.
type loan struct{ stream.Handler }

func (loan) OnClose(_ *stream.Batch, closed stream.Stream, _ error) {
	s := closed.(*Stream)
	s.lender.Return(s.conn, s.sequel == keepAlive)
}

func NewClient(sock *socket.Conn, b *budget.Budget) *Conn {
	c := &Conn{link: new(link.Link)}
	c.link.Init(sock, b, link.Backend)
	return c
}

// Start has a link read that keeps this codec. closed is told why it ended.
func (c *Conn) Start(closed func(error)) { c.link.Run(c, closed) }

func (c *Conn) Close() error { return c.link.Close() }

// offer is an upgrade that has not been answered.
type offer struct {
	protocols string
	// RFC 8441 has no way to decline with a 2xx, nor any use for the key's answer.
	overHTTP2 bool
	// Bytes for the tunnel wait here. A backend that declines would take them
	// for a request.
	early    budget.Queue
	earlyEnd bool
	held     budget.Account
}

func (o *offer) keep(p []byte) {
	o.early.Append(p)
	o.held.Set(o.early.Size())
}

func (o *offer) drop() {
	o.early.Clear()
	o.held.Set(0)
}

// Quiet reports whether the backend has neither sent anything nor closed. It
// asks the socket, because the reader may not have had its turn yet.
func (c *Conn) Quiet() bool { return c.link.Sock.Quiet() }

// Open sends a request's head. It returns nil if the connection has ended.
func (c *Conn) Open(b *stream.Batch, head *stream.Head, end bool, handler stream.Handler, lender Lender) (opened stream.Stream) {
	length := head.Length
	if end {
		length = 0
	} else if head.Version == stream.HTTP2 && head.Upgrade == "" && head.Fields.Find("trailer") != nil {
		length = stream.UnknownLength // only chunks can carry trailers
	}
	l := c.link
	s := &Stream{conn: c, handler: handler, lender: lender, headOnly: head.Method == http.MethodHead, out: sending, remaining: length}
	s.plain = !l.Sock.Secure() && fromHTTP1(head) && head.Scheme == "http"
	if length < 0 {
		s.remaining = chunked
	}
	if head.Upgrade != "" {
		s.offer = &offer{protocols: strings.Clone(head.Upgrade), overHTTP2: head.Method == http.MethodConnect, earlyEnd: end}
		s.offer.held.Open(l.Budget, budget.Queued, l)
	}
	l.Locked(func() {
		if !l.Stopped() {
			l.Out.Grow(head.Size() + framingRoom)
			l.Out.Bytes = appendRequest(l.Out.Bytes, head, length)
			l.Wrote(b)
			c.current, c.writtenBefore, opened = s, l.Sock.Written(), s
		}
	})
	return opened
}

func (c *Conn) readResponse(in []byte) (int, error) {
	var s *Stream
	c.link.Locked(func() {
		if unsent := c.link.Sock.Written() == c.writtenBefore; !unsent || c.phase != between {
			s, c.phase = c.current, begun
		}
	})
	if s == nil {
		return 0, errUnasked
	}
	if n := c.skipBlanks(in); n > 0 {
		return n, nil
	}
	text, n, whole, err := c.takeHead(in, parseStatusLine)
	if !whole {
		return n, err
	}
	c.blanks = 0
	head := stream.NewHead(stream.HTTP11)
	defer head.Free()
	hop, err := parseResponse(text, head)
	if err != nil {
		return n, err
	}
	c.body = newBody(hop.chunked, head.Length)
	if head.Status < http.StatusOK || head.Status == http.StatusNoContent {
		// A backend that frames a body here may well send one.
		hop.close = hop.close || hop.chunked || head.Length > 0
		head.Length, head.Fields, c.body = stream.UnknownLength, head.Fields.Without("content-length"), body{}
	} else if s.headOnly || head.Status == http.StatusNotModified {
		c.body = body{}
	}
	if err := c.body.check(in[n:]); err != nil {
		return n, err
	}
	wanted := false
	c.link.Locked(func() { wanted, err = c.admitResponse(s, head, hop.close, n < len(in)) })
	if wanted {
		s.handler.OnHead(c.link.Batch, s, head, !head.Interim() && c.reading == nil)
	}
	return n, err
}

func (c *Conn) admitResponse(s *Stream, head *stream.Head, last, surplus bool) (wanted bool, err error) {
	s.noteBytes(0, false)
	switch o := s.offer; {
	case s.done:
		return false, errAbandoned
	case head.Interim():
		return true, nil
	case head.Status == http.StatusSwitchingProtocols:
		if o == nil || !o.covers(head.Upgrade) {
			return false, stream.ErrNotUpgraded
		}
		if o.overHTTP2 {
			head.Fields = head.Fields.Without("sec-websocket-accept")
		}
		c.body = body{state: untilClose}
		s.openTunnel(c.link.Batch)
	case o != nil && o.overHTTP2 && head.Status < http.StatusMultipleChoices:
		return false, stream.ErrNotUpgraded
	}
	if last || s.offer != nil || c.body.state == untilClose {
		s.makeLast()
	}
	if c.body.state == ended {
		s.onResponseEnd(c.link.Batch, surplus)
	} else {
		c.reading = s
	}
	return true, nil
}

func (o *offer) covers(chosen string) bool {
	for protocol := range strings.SplitSeq(chosen, ",") {
		if !hasToken(o.protocols, textproto.TrimString(protocol)) {
			return false
		}
	}
	return chosen != ""
}

func (s *Stream) openTunnel(b *stream.Batch) {
	o := s.offer
	s.tunnel, s.in, s.offer = true, received, nil
	for p := range o.early.All() {
		s.write(b, p)
	}
	o.drop()
	if o.earlyEnd {
		s.hangUp(b)
	}
}

// onResponseEnd completes a stream, and decides whether the connection goes on.
// The backend will not read the rest of a request that it has answered early.
func (s *Stream) onResponseEnd(b *stream.Batch, surplus bool) {
	c := s.conn
	if s.done {
		return
	}
	if s.sequel != keepAlive || surplus || s.sendingBody() || c.link.Sock.Backlog() > 0 || c.link.Sock.Err() != nil {
		c.link.Stop(stream.ErrClosed)
	}
	c.phase = between
	s.close(b, nil)
}

// explain tells a connection that ended before any response from other failures.
func (c *Conn) explain(s *Stream, err error) error {
	_, overLimit := errors.AsType[stream.Limit](err)
	switch {
	case c.phase == begun || overLimit || s.out == shut || errors.Is(err, stream.ErrClosed):
		return err
	case c.phase == between:
		return stream.ErrStale
	}
	return stream.ErrUnanswered
}
