package h1

import (
	"time"

	"github.com/splitproxy/splitproxy/proxy/internal/stream"
)

// Once one side has sent FIN, a stream may be silent for this many seconds.
// Nothing else tells a peer that waits from one that has gone.
const (
	maxSilence       = 10
	maxTunnelSilence = 5
)

// Stream is one request and its response. It implements stream.Accepted.
type Stream struct {
	conn    *Conn
	handler stream.Handler
	lender  Lender // client role

	headOnly  bool // the request is HEAD
	http10    bool
	upgrading bool // server role: the request offers an upgrade

	// The rest is under conn.mu.
	gotEnd    bool // the peer's message is whole, though a tunnel may follow it
	answered  bool
	continued bool
	chunked   bool
	ending    bool // our end is written, if not yet sent
	tunnel    bool
	hungUp    bool // our FIN is sent, or goes once all before it has
	toldEOF   bool // the handler knows of the peer's FIN, so OnClose cannot overtake that
	last      bool // the connection ends with this stream
	final     bool // the client has said that nothing follows, and nothing has
	done      bool
	silent    uint8 // seconds since bytes last moved, while silence runs

	remaining  int64 // of the body that we write, or negative
	unsent     int
	unreleased int
	inKernel   int32 // when silence last looked
	offer      *offer
	silence    *time.Timer
}

// Handle sets the handler.
func (s *Stream) Handle(handler stream.Handler) { s.handler = handler }

func (s *Stream) writable() bool { return !s.done && !s.ending && !s.conn.away }

func (s *Stream) sendingBody() bool { return s.chunked || s.remaining > 0 }

// discarding reports whether the rest of a request is of no use, now that it is
// answered. Its client may not read that answer until it has sent it all.
func (s *Stream) discarding() bool { return s.conn.server != nil && s.ending && !s.tunnel }

// WriteData sends p, or has the socket queue it.
func (s *Stream) WriteData(b *stream.Batch, p []byte, end bool) {
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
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
		s.endTunnel(b)
	default:
		s.endBody(b, nil)
	}
}

// write never lets more bytes pass for a body than its head has announced.
func (s *Stream) write(b *stream.Batch, p []byte) {
	c := s.conn
	if len(p) == 0 {
		return
	}
	n := len(p)
	switch {
	case s.chunked:
		c.out.Grow(framingRoom)
		c.out.Bytes = appendChunkSize(c.out.Bytes, n)
		c.out.Append(p)
		c.out.Grow(framingRoom)
		c.out.Bytes = append(c.out.Bytes, crlf...)
	case s.tunnel || s.remaining < 0:
		c.out.Append(p)
		s.remaining -= min(int64(n), max(s.remaining, 0))
	default:
		n = int(min(int64(n), s.remaining))
		c.out.Append(p[:n])
		if s.remaining -= int64(n); s.offer != nil {
			s.offer.early.Append(p[n:])
		}
	}
	s.unsent += n
	c.wrote(b)
}

// WriteTrailers ends the body. Only a chunked one can carry the trailers.
func (s *Stream) WriteTrailers(b *stream.Batch, trailers stream.Fields) {
	c := s.conn
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case !s.writable():
	case s.offer == nil && !s.tunnel:
		s.endBody(b, trailers)
	case s.chunked: // the body before a tunnel
		c.out.Bytes, s.chunked, s.remaining = appendLastChunk(c.out.Bytes, trailers), false, 0
		c.wrote(b)
	}
}

func (s *Stream) endBody(b *stream.Batch, trailers stream.Fields) {
	c := s.conn
	if s.remaining > 0 {
		s.reset(b)
		return
	}
	if s.chunked {
		c.out.Grow(trailers.Size() + framingRoom)
		c.out.Bytes, s.chunked = appendLastChunk(c.out.Bytes, trailers), false
	}
	s.ending = true
	c.wrote(b)
	if c.server != nil && s.last {
		c.sock.Cork()
		c.unpark()
	}
}

func (s *Stream) endTunnel(b *stream.Batch) {
	s.ending = true
	s.hangUp(b)
}

// HangUp sends FIN behind the request. The backend decides what that means.
func (s *Stream) HangUp(b *stream.Batch) {
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
	if !s.done {
		s.hangUp(b)
	}
}

func (s *Stream) hangUp(b *stream.Batch) {
	s.hungUp, s.last = true, true
	s.watchSilence()
	s.conn.wrote(b)
}

// onFlushed runs when the kernel has all that was written.
func (s *Stream) onFlushed(b *stream.Batch) {
	c := s.conn
	if s.unsent > 0 && !s.ending {
		b.Sent(s.handler, s, s.unsent)
		s.unsent = 0
	}
	if s.hungUp {
		_ = c.sock.CloseWrite()
	}
	switch {
	case !s.complete():
	case c.server != nil:
		s.onResponseSent(b)
	default:
		c.stop(stream.ErrClosed)
		s.close(b, nil)
	}
}

// complete reports whether the stream has nothing left to do. In the client role
// it sees only tunnels, since any other stream closes with its response.
func (s *Stream) complete() bool {
	c := s.conn
	if s.tunnel {
		return s.hungUp && s.toldEOF && c.out.Empty()
	}
	return s.ending && c.server != nil && c.out.Empty()
}

// Release lets a parked reader go on, once nothing that it delivered is held.
func (s *Stream) Release(_ *stream.Batch, n int) {
	c := s.conn
	c.mu.Lock()
	defer c.mu.Unlock()
	s.silent = 0
	if s.unreleased -= n; s.unreleased <= 0 && !s.done && !c.eof {
		c.unpark()
	}
}

// Reset ends the connection, which is all that HTTP/1 can do.
func (s *Stream) Reset(b *stream.Batch, _ stream.Reason) {
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
	if !s.done {
		s.reset(b)
	}
}

func (s *Stream) reset(b *stream.Batch) {
	s.conn.stop(errAbandoned)
	s.close(b, errAbandoned)
}

func (s *Stream) watchSilence() {
	if s.silence == nil && !s.done {
		s.silent = 0
		s.silence = time.AfterFunc(time.Second, s.checkSilence)
	}
}

// checkSilence spares a stream that only waits for a slow client to read.
func (s *Stream) checkSilence() {
	c := s.conn
	var b stream.Batch
	defer b.Flush()
	c.mu.Lock()
	defer c.mu.Unlock()
	s.silent++
	// A slow peer may be taking what only the kernel still holds. That keeps the
	// other side's stream alive too.
	if pending := int32(c.sock.Unacknowledged()); pending != s.inKernel && !s.done {
		s.silent, s.inKernel = 0, pending
		b.Sent(s.handler, s, 0)
	}
	if c.server != nil && c.sock.Backlog() > 0 || c.server == nil && s.unreleased > 0 {
		s.silent = 0
	}
	switch {
	case s.done:
	case s.silent > maxSilence, s.silent > maxTunnelSilence && s.tunnel:
		c.stop(errSilent)
	default:
		s.silence.Reset(time.Second)
	}
}

// close tells the handler, once, and frees what the stream holds.
func (s *Stream) close(b *stream.Batch, err error) {
	if s.done {
		return
	}
	c := s.conn
	s.done, c.current = true, nil
	if s.http10 && s.remaining < 0 && !s.complete() {
		c.sock.Abort() // a FIN would mark the end of this body
	}
	if s.silence != nil {
		s.silence.Stop()
	}
	if s.offer != nil {
		s.offer.early.Clear()
	}
	if s.lender != nil {
		s.last = c.closeErr != nil
		b.Then((*loan)(s))
	}
	b.Closed(s.handler, s, err)
}
