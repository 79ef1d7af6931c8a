package h1

import (
	"time"

	"github.com/splitproxy/splitproxy/proxy/internal/socket"
	"github.com/splitproxy/splitproxy/proxy/internal/stream"
)

// inbound is how far the peer's message has come.
type inbound uint8

const (
	receiving inbound = iota
	received          // it is whole, though a tunnel may follow it
	peerEnded         // and the handler knows of the FIN behind it, so OnClose cannot overtake that
)

// outbound is how far our message has come.
type outbound uint8

const (
	unanswered outbound = iota
	continued           // 100 Continue is written
	sending             // the head is written
	sent                // the end is written, if not yet flushed
	shut                // and FIN follows it
)

// sequel is what becomes of the connection after a stream.
type sequel uint8

const (
	keepAlive    sequel = iota
	closes              // it ends with this stream
	closesByBoth        // and the client has said that nothing follows, and nothing has
)

// A body that we write has these in place of a length.
const (
	unframed = stream.UnknownLength
	chunked  = -2
)

// Stream is one request and its response. It implements stream.Accepted.
type Stream struct {
	conn    *Conn
	handler stream.Handler
	lender  Lender // client role

	headOnly bool // the request is HEAD
	http10   bool
	// In the server role, the request offers an upgrade, and so does not end with its body.
	mayUpgrade bool
	// No TLS or HTTP/2 is known on the body's way, for which a wide read would take too long a turn.
	plain bool

	bulk int64 // of the body that we read, in large reads; it belongs to the reader

	// The rest is under the link's lock.
	in     inbound
	out    outbound
	tunnel bool
	sequel sequel
	done   bool
	silent uint8 // seconds since bytes last moved, while silence runs

	remaining  int64 // of the body that we write, or unframed or chunked
	unsent     int
	unreleased int
	unanswered int64  // bytes that have gone towards the backend since it last sent any
	offer      *offer // client role, while an upgrade is offered
	silence    *time.Timer
}

func (s *Stream) Handle(handler stream.Handler) { s.handler = handler }

func (s *Stream) writable() bool { return !s.done && s.out < sent }

func (s *Stream) sendingBody() bool { return s.remaining == chunked || s.remaining > 0 }

func (s *Stream) tunnelling() bool { return s.tunnel && s.in >= received }

func (s *Stream) makeLast() { s.sequel = max(s.sequel, closes) }

// discarding reports whether the rest of a request is of no use, now that it is
// answered. Its client may not read that answer until it has sent it all.
func (s *Stream) discarding() bool { return s.conn.server != nil && s.out >= sent && !s.tunnel }

// WriteData sends p, or has the socket queue it.
func (s *Stream) WriteData(b *stream.Batch, p []byte, end bool) {
	s.conn.link.Locked(func() {
		if !s.writable() {
			return
		}
		s.write(b, p)
		switch {
		case !end:
		case s.offer != nil:
			s.offer.earlyEnd = true
			s.watchSilence()
		case s.tunnel:
			s.hangUp(b)
		default:
			s.endBody(b, nil)
		}
	})
}

// write never lets more bytes pass for a body than its head has announced.
func (s *Stream) write(b *stream.Batch, p []byte) {
	l, n := s.conn.link, len(p)
	if n > socket.BufferSize { // the other side reads so
		s.widen()
	}
	switch {
	case n == 0:
		return
	case s.remaining == chunked:
		l.Out.Grow(framingRoom)
		l.Out.Bytes = appendChunkSize(l.Out.Bytes, n)
		l.Append(p)
		l.Out.Grow(framingRoom)
		l.Out.Bytes = append(l.Out.Bytes, crlf...)
	case s.tunnel || s.remaining == unframed:
		l.Append(p)
		s.remaining -= min(int64(n), max(s.remaining, 0))
	default:
		n = int(min(int64(n), s.remaining))
		l.Append(p[:n])
		if s.remaining -= int64(n); s.offer != nil {
			s.offer.keep(p[n:])
		}
	}
	s.unsent += n
	s.noteBytes(n, s.conn.server == nil)
	l.Wrote(b)
}

// widen costs a backend its connection, whose window cannot be taken back.
func (s *Stream) widen() bool {
	wide := !s.done && !s.tunnel && s.conn.link.Widen()
	if wide && s.conn.server == nil {
		s.makeLast()
	}
	return wide
}

// WriteTrailers ends the body. Only a chunked one can carry the trailers.
func (s *Stream) WriteTrailers(b *stream.Batch, trailers stream.Fields) {
	l := s.conn.link
	l.Locked(func() {
		switch {
		case !s.writable():
		case s.offer == nil && !s.tunnel:
			s.endBody(b, trailers)
		case s.remaining == chunked: // the body before a tunnel
			l.Out.Bytes, s.remaining = appendLastChunk(l.Out.Bytes, trailers), 0
			l.Wrote(b)
		}
	})
}

func (s *Stream) endBody(b *stream.Batch, trailers stream.Fields) {
	l := s.conn.link
	if s.remaining > 0 {
		s.reset(b)
		return
	}
	if s.remaining == chunked {
		l.Out.Grow(trailers.Size() + framingRoom)
		l.Out.Bytes, s.remaining = appendLastChunk(l.Out.Bytes, trailers), 0
	}
	s.out = sent
	l.Wrote(b)
	if s.conn.server != nil && s.sequel != keepAlive {
		l.Sock.Cork()
		l.Unpark()
	}
}

// HangUp sends FIN behind the request. The backend decides what that means.
func (s *Stream) HangUp(b *stream.Batch) {
	s.conn.link.Locked(func() {
		if !s.done {
			s.hangUp(b)
		}
	})
}

func (s *Stream) hangUp(b *stream.Batch) {
	s.out = shut
	s.makeLast()
	s.watchSilence()
	s.conn.link.Wrote(b)
}

// onDrained runs when the kernel has all that was written.
func (s *Stream) onDrained(b *stream.Batch) {
	c := s.conn
	if s.unsent > 0 && s.out < sent {
		b.Sent(s.handler, s, s.unsent)
		s.unsent = 0
	}
	if s.out == shut {
		c.link.Sock.CloseWrite() // the link finds a failure
	}
	switch {
	case !s.complete():
	case c.server != nil:
		s.onResponseSent(b)
	default:
		c.link.Stop(stream.ErrClosed)
		s.close(b, nil)
	}
}

// complete reports whether the stream has nothing left to do. In the client role
// it sees only tunnels, since any other stream closes with its response.
func (s *Stream) complete() bool {
	if s.tunnel {
		return s.out == shut && s.in == peerEnded && s.conn.link.Drained()
	}
	return s.out >= sent && s.conn.server != nil && s.conn.link.Drained()
}

// Release lets a parked reader go on, once nothing that it delivered is held.
func (s *Stream) Release(_ *stream.Batch, n int) {
	l := s.conn.link
	l.Locked(func() {
		if s.done {
			return
		}
		s.silent = 0
		if s.unreleased -= n; s.unreleased <= 0 {
			l.Unpark()
		} else {
			l.Advance()
		}
	})
}

// KeepAlive counts as progress.
func (s *Stream) KeepAlive(b *stream.Batch) { s.Release(b, 0) }

// Reset ends the connection, which is all that HTTP/1 can do.
func (s *Stream) Reset(b *stream.Batch, _ stream.Reason) {
	s.conn.link.Locked(func() {
		if !s.done {
			s.reset(b)
		}
	})
}

func (s *Stream) reset(b *stream.Batch) {
	s.conn.link.Stop(errAbandoned)
	s.close(b, errAbandoned)
}

// close tells the handler, and frees what the stream holds. The stream must not be done.
func (s *Stream) close(b *stream.Batch, err error) {
	c := s.conn
	s.done, c.current = true, nil
	if s.http10 && s.remaining == unframed && !s.complete() {
		c.link.Sock.Abort() // a FIN would mark the end of this body
	}
	c.link.Narrow()
	if s.silence != nil {
		s.silence.Stop()
	}
	if s.offer != nil {
		s.offer.drop()
	}
	b.Closed(s.handler, s, err)
	if s.lender != nil {
		if s.sequel = keepAlive; c.link.Stopped() {
			s.sequel = closes
		}
		b.Closed(loan{}, s, err)
	}
}
