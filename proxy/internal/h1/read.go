package h1

import (
	"errors"
	"io"

	"github.com/splitproxy/splitproxy/proxy/internal/socket"
	"github.com/splitproxy/splitproxy/proxy/internal/stream"
)

// Everything in this file runs on the reader.

// Consume implements socket.Consumer.
func (c *Conn) Consume() error {
	if c.sock.Overdue() {
		c.onAlarm()
	}
	if p := c.sock.Piped(); p != nil {
		c.readPipe(p)
	}
	full := len(c.sock.Buffered()) >= socket.BufferSize
	for in := c.sock.Buffered(); len(in) > 0; in = c.sock.Buffered() {
		n, err := c.read(in)
		if err != nil {
			return err
		}
		c.sock.Discard(n)
		if c.batch.Deliver(); n == 0 {
			break
		}
	}
	c.sock.Shelve()
	c.widen(c.reading != nil && (full || c.wide))
	c.sock.AllowPipe(c.pipeRoom())
	return nil
}

// widen lets a fast body be read in larger pieces. That is HTTP/1's window, and
// grows out of the same half of the budget.
func (c *Conn) widen(wide bool) {
	const extra = socket.WideBufferSize - socket.BufferSize
	switch {
	case wide == c.wide, wide && !c.growth.Take(extra):
		return
	case !wide:
		c.growth.Free(extra)
	}
	c.wide = wide
	c.sock.Widen(wide)
}

// Dispatch implements socket.Consumer.
func (c *Conn) Dispatch() (socket.Next, error) {
	for {
		c.batch.Flush()
		next, again, err := c.plan()
		if again {
			err = c.Consume()
		}
		if !again || err != nil {
			return next, err
		}
	}
}

// read consumes some of in, or none if those bytes must wait for their turn.
func (c *Conn) read(in []byte) (n int, err error) {
	switch {
	case c.reading == nil && c.server != nil:
		return c.readRequest(in)
	case c.reading == nil:
		return c.readResponse(in)
	case c.body.state == inTrailers:
		n, err = c.readTrailers(in)
	default:
		n, err = c.readBody(in)
	}
	if err != nil && c.server != nil {
		c.failRequest(err)
		return len(in), nil
	}
	return n, err
}

// plan decides how to wait, unless the flush has let held bytes have their turn.
func (c *Conn) plan() (next socket.Next, again bool, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	s, held := c.current, len(c.sock.Buffered()) > 0
	c.inputHeld.Set(c.sock.Pinned(), cap(c.block.partial), false)
	switch {
	case errors.Is(c.closeErr, errLastRequest) && c.out.Empty() && c.sock.FinishesAtOnce():
		return socket.Leave, false, c.closeErr
	case c.closeErr != nil:
		return next, false, c.closeErr
	case held && (s == nil || s.tunnel && s.gotEnd):
		return next, true, nil
	case held, c.eof, c.reading != nil && s != nil && s.unreleased > 0 && !s.discarding():
		return socket.Park, false, c.park(s)
	}
	return socket.More, false, nil
}

// park still notices a client that leaves. A backend's reset can wait its turn,
// behind the bytes that came before it.
func (c *Conn) park(s *Stream) error {
	c.parked = true
	switch peer := c.sock.Peer(); {
	case s == nil:
		return io.EOF
	case peer == socket.PeerReset && (c.server != nil || c.eof):
		return errPeerReset
	case peer == socket.PeerEnded && c.server != nil:
		s.watchSilence()
	}
	return nil
}

// skipBlanks consumes the empty lines that may come before a head (section 2.2).
func (c *Conn) skipBlanks(in []byte) (n int) {
	const maxBlanks = 1 << 10
	for !c.block.begun() && n < len(in) && c.blanks < maxBlanks && (in[n] == '\r' || in[n] == '\n') {
		n++
		c.blanks++
	}
	return n
}

// takeHead is block.take, except that a bad first line ends the head. A peer that
// does not speak HTTP may never send an empty one.
func (c *Conn) takeHead(in []byte, parseFirst func(string, *stream.Head) error) (text string, n int, whole bool, err error) {
	checked := c.block.line > 0
	if text, n, whole, err = c.block.take(in); !checked && c.block.line > 0 {
		first, _ := cutLine(stream.Lend(c.block.partial))
		if parseFirst(first, new(stream.Head)) != nil {
			return c.block.abandon(), n, true, nil
		}
	}
	return text, n, whole, err
}

func (c *Conn) readBody(in []byte) (int, error) {
	if c.awaiting {
		c.awaiting = false
		c.sock.ClearAlarm()
	}
	data, n, err := c.body.next(in)
	if err != nil || len(data) == 0 {
		return n, err
	}
	s, end := c.reading, c.body.state == ended
	if c.admit(s, len(data), end, n < len(in)) {
		s.handler.OnData(&c.batch, s, data, end && !s.upgrading)
	}
	return n, nil
}

func (c *Conn) readTrailers(in []byte) (int, error) {
	text, n, whole, err := c.block.take(in)
	if !whole {
		return n, err
	}
	trailers := stream.NewHead(stream.HTTP11)
	defer trailers.Free()
	if err := parseTrailers(text, trailers); err != nil {
		return n, err
	}
	switch s := c.reading; {
	case !c.admit(s, 0, true, n < len(in)):
	case len(trailers.Fields) > 0 || s.upgrading:
		s.handler.OnTrailers(&c.batch, s, trailers.Fields)
	default:
		s.handler.OnData(&c.batch, s, nil, true)
	}
	return n, nil
}

// admit accounts for n bytes of a body, and reports whether anyone wants them.
// If they end it, surplus says that more bytes have already arrived.
func (c *Conn) admit(s *Stream, n int, end, surplus bool) (wanted bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	wanted = !s.done && !s.discarding()
	s.unreleased += n
	s.silent = 0
	if end {
		c.reading, s.gotEnd = nil, true
		if c.server == nil {
			s.onResponseEnd(&c.batch, surplus)
		}
	}
	return wanted
}

// OnEOF implements socket.Consumer. A stream may outlive the peer's FIN.
func (c *Conn) OnEOF() error {
	c.mu.Lock()
	s := c.current
	c.eof = true
	if s == nil || c.closeErr != nil || c.server == nil && c.reading == nil {
		c.mu.Unlock()
		return io.EOF
	}
	tunnel := s.tunnel && s.gotEnd
	s.last = true
	s.watchSilence()
	c.mu.Unlock()

	switch {
	case tunnel:
		s.handler.OnData(&c.batch, s, nil, true)
	case c.server == nil && c.body.state != untilClose:
		return errCutShort
	case c.server == nil:
		if c.admit(s, 0, true, false) {
			s.handler.OnData(&c.batch, s, nil, true)
		}
	case c.reading != nil:
		c.failRequest(errCutShort)
	default:
		s.handler.OnHangUp(&c.batch, s)
	}
	c.mu.Lock()
	s.toldEOF = true
	c.mu.Unlock()
	c.Flush(&c.batch) // which closes a tunnel whose other half has ended
	return nil
}
