package h1

import (
	"io"

	"github.com/splitproxy/splitproxy/proxy/internal/link"
	"github.com/splitproxy/splitproxy/proxy/internal/poll"
	"github.com/splitproxy/splitproxy/proxy/internal/socket"
	"github.com/splitproxy/splitproxy/proxy/internal/stream"
)

// Everything in this file runs on the reader.

// A body gets wide buffers once this much of it has come in large reads. No buffers on
// the way hold as much, so its reader has been reading.
const wideAfter = 16 << 20

func (c *Conn) Consume() error {
	l := c.link
	if l.Overdue() {
		c.onAlarm()
	}
	arrived := len(l.Sock.Buffered())
	for in := l.Sock.Buffered(); len(in) > 0; in = l.Sock.Buffered() {
		n, err := c.read(in)
		if err != nil {
			return err
		}
		l.Sock.Discard(n)
		if l.Batch.Deliver(); n == 0 {
			break
		}
	}
	l.HoldInput(cap(c.block.partial), false)
	l.Wide = false
	if s := c.reading; s != nil && s.plain && c.body.state <= untilClose {
		if arrived >= socket.BufferSize/2 {
			s.bulk += int64(arrived)
		}
		if s.bulk >= wideAfter {
			l.Locked(func() { l.Wide = s.widen() })
		}
	}
	return nil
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

// Plan implements link.Codec. The flush may have let held bytes have their turn.
func (c *Conn) Plan() (link.Plan, error) {
	s, held := c.current, len(c.link.Sock.Buffered()) > 0
	switch {
	case held && (s == nil || s.tunnelling()):
		return link.Consume, nil
	case held, c.link.EOF(), c.reading != nil && s != nil && s.unreleased > 0 && !s.discarding():
		return link.Park, c.park(s)
	}
	return link.Read, nil
}

// park still notices a client that leaves. A backend's reset can wait its turn,
// behind the bytes that came before it.
func (c *Conn) park(s *Stream) error {
	switch peer := c.link.Peer(); {
	case s == nil:
		return io.EOF
	// Only our reply can tell whether a client that sent FIN was still there.
	case s.in == peerEnded && s.complete() && c.link.Sock.Undelivered() == 0:
		s.close(c.link.Batch, nil)
		return errLastResponse
	case peer == poll.PeerReset && (c.server != nil || c.link.EOF()):
		return errPeerReset
	case peer == poll.PeerEnded && c.server != nil:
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
	c.link.ClearAlarm() // the client has stopped waiting for 100 Continue
	data, n, err := c.body.next(in)
	if err != nil || len(data) == 0 {
		return n, err
	}
	s, end := c.reading, c.body.state == ended
	if c.admit(s, len(data), end, n < len(in)) {
		s.handler.OnData(c.link.Batch, s, data, end && !s.mayUpgrade)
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
	if err := parseTrailers(text, trailers, c.server == nil); err != nil {
		return n, err
	}
	switch s := c.reading; {
	case !c.admit(s, 0, true, n < len(in)):
	case len(trailers.Fields) > 0 || s.mayUpgrade:
		s.handler.OnTrailers(c.link.Batch, s, trailers.Fields)
	default:
		s.handler.OnData(c.link.Batch, s, nil, true)
	}
	return n, nil
}

// admit accounts for n bytes of a body, and reports whether anyone wants them.
// If they end it, surplus says that more bytes have already arrived.
func (c *Conn) admit(s *Stream, n int, end, surplus bool) (wanted bool) {
	c.link.Locked(func() {
		wanted = !s.done && !s.discarding()
		s.unreleased += n
		s.noteBytes(n, c.server != nil)
		if end {
			c.reading, s.in = nil, received
		}
		if end && c.server == nil {
			s.onResponseEnd(c.link.Batch, surplus)
		}
	})
	return wanted
}

// OnEOF implements link.Codec. A stream may outlive the peer's FIN.
func (c *Conn) OnEOF() error {
	l := c.link
	var s *Stream
	tunnelling := false
	l.Locked(func() {
		if c.current == nil || l.Stopped() || c.server == nil && c.reading == nil {
			l.Stop(io.EOF) // before anyone can open a stream
			return
		}
		s, tunnelling = c.current, c.current.tunnelling()
		s.makeLast()
		s.watchSilence()
	})
	switch {
	case s == nil:
		return io.EOF
	case tunnelling:
		s.handler.OnData(l.Batch, s, nil, true)
	case c.server == nil && c.body.state != untilClose:
		return errCutShort
	case c.server == nil:
		if c.admit(s, 0, true, false) {
			s.handler.OnData(l.Batch, s, nil, true)
		}
	case c.reading != nil:
		c.failRequest(errCutShort)
	default:
		s.handler.OnHangUp(l.Batch, s)
	}
	l.Locked(func() {
		if s.in == received {
			s.in = peerEnded
		}
		l.Wrote(l.Batch) // whose flush closes a tunnel if the other half has ended
	})
	return nil
}
