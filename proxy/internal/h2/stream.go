package h2

import (
	"net/http"
	"slices"
	"time"

	"golang.org/x/net/http2"

	"github.com/splitproxy/splitproxy/proxy/internal/budget"
	"github.com/splitproxy/splitproxy/proxy/internal/stream"
)

// streamCost is charged for a stream that only its peer keeps alive, whatever
// else it holds.
const streamCost = 512

// Stream is one request and its response. It implements stream.Accepted.
type Stream struct {
	conn    *Conn
	handler stream.Handler
	id      uint32

	// The rest is under conn.mu.
	gotHeaders bool
	gotEnd     bool
	answered   bool // headers were sent
	ending     bool // the end is sent or queued
	sentEnd    bool
	tunnel     bool // it lasts until both sides have ended
	scheduled  bool // in conn.ready
	done       bool // the handler has been told; the stream may still await the client's end

	expected   int64 // bytes still promised by content-length, or negative
	sendWindow int64 // negative after a SETTINGS that shrinks it
	recvWindow streamWindow
	queue      budget.Queue
	trailers   *stream.Head
	held       budget.Account
	resetTimer *time.Timer
}

func (c *Conn) newStream(id uint32) *Stream {
	s := &Stream{conn: c, id: id, expected: -1, sendWindow: c.peer.initialWindow, recvWindow: newStreamWindow()}
	s.held.Open(c.budget, budget.Queued, s)
	c.streams[id] = s
	c.open++
	return s
}

// Handle sets the handler.
func (s *Stream) Handle(handler stream.Handler) { s.handler = handler }

// WriteHead sends a response's head. RFC 8441 opens a tunnel with 200, not 101.
func (s *Stream) WriteHead(b *stream.Batch, head *stream.Head, end bool) {
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
	if s.done || s.ending {
		return
	}
	if s.tunnel = head.Status == http.StatusSwitchingProtocols; s.tunnel {
		head = &stream.Head{Status: http.StatusOK, Fields: head.Fields}
	}
	s.ending = end
	s.sendHeaders(b, head, head.Fields, end)
}

// WriteTrailers ends the stream, behind its data.
func (s *Stream) WriteTrailers(b *stream.Batch, trailers stream.Fields) {
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
	if s.done || s.ending {
		return
	}
	s.ending = true
	if s.queue.Len() == 0 {
		s.sendHeaders(b, nil, trailers, true)
		return
	}
	s.trailers = trailers.Clone()
	s.held.Set(s.footprint())
}

// WriteData sends as much of p as it can and queues a copy of the rest.
func (s *Stream) WriteData(b *stream.Batch, p []byte, end bool) {
	c := s.conn
	c.mu.Lock()
	defer c.mu.Unlock()
	if s.done || s.ending {
		return
	}
	s.ending = end
	if s.queue.Len() == 0 {
		if len(p) == 0 && end {
			s.sendData(b, nil, true)
		}
		for len(p) > 0 {
			n := min(len(p), s.sendable())
			if n == 0 {
				break
			}
			s.sendData(b, p[:n], end && n == len(p))
			p = p[n:]
		}
	}
	if len(p) > 0 {
		s.queue.Append(p)
		s.held.Set(s.footprint())
		s.schedule()
	}
}

// Release lets the peer send n more bytes, because as many have left our memory.
func (s *Stream) Release(b *stream.Batch, n int) {
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
	s.release(b, n)
}

func (s *Stream) release(b *stream.Batch, n int) {
	if s.done || s.gotEnd {
		return
	}
	if s.recvWindow.release(n); !s.recvWindow.due() {
		return
	}
	c := s.conn
	if !c.path.measured {
		c.path.roundTrip, c.path.measured = c.sock.RoundTrip(), true
	}
	now := time.Since(epoch)
	s.recvWindow.resize(c.budget.Growth, c.path.windowLimit(now), now)
	if increment := s.recvWindow.settle(); increment > 0 {
		_ = c.framer.WriteWindowUpdate(s.id, increment)
		c.wrote(b)
	}
}

// HangUp cancels a response that has begun. HTTP/2 has no other way to pass on a
// client's FIN, and one that comes this late is a disconnect.
func (s *Stream) HangUp(b *stream.Batch) {
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
	if !s.done && s.gotHeaders {
		s.reset(b, http2.ErrCodeCancel, resetError(http2.ErrCodeCancel))
	}
}

// Reset abandons the stream and whatever it has queued, unless its response is
// already complete.
func (s *Stream) Reset(b *stream.Batch, why stream.Reason) {
	c := s.conn
	c.mu.Lock()
	defer c.mu.Unlock()
	if s.done {
		return
	}
	if c.server == nil && !s.gotHeaders {
		c.cancellations.add(c.cancellationSlots())
	}
	s.reset(b, resetCodes[why], resetError(resetCodes[why]))
}

// Evict implements budget.Owner. gRPC clients read the code as RESOURCE_EXHAUSTED.
func (s *Stream) Evict() { s.expire(http2.ErrCodeEnhanceYourCalm) }

func (s *Stream) expire(code http2.ErrCode) {
	var b stream.Batch
	s.conn.mu.Lock()
	if s.done {
		code = http2.ErrCodeNo
	}
	if s.conn.streams[s.id] == s {
		s.reset(&b, code, stream.LimitBudget)
	}
	s.conn.mu.Unlock()
	b.Flush()
}

func (s *Stream) reset(b *stream.Batch, code http2.ErrCode, reason error) {
	s.conn.sendReset(b, s.id, code)
	s.close(b, reason)
}

func (s *Stream) footprint() int {
	if s.queue.Len() == 0 {
		return 0
	}
	return streamCost + s.queue.Size() + s.trailers.Footprint()
}

// onEndSent completes a server's stream. If the client is still sending, we do
// not follow with RST_STREAM(NO_ERROR) as grpc-go does: the client's end may be
// on its way, and nginx would read the reset as part of its next call (rule 4).
func (s *Stream) onEndSent(b *stream.Batch) {
	s.sentEnd = true
	switch {
	case s.conn.server == nil:
	case s.gotEnd:
		s.close(b, nil)
	case s.tunnel:
	case s.conn.shared():
		s.reset(b, http2.ErrCodeNo, nil)
	default:
		s.finish(b, nil)
		s.held.Set(streamCost)
		s.resetTimer = time.AfterFunc(resetDelay, func() { s.expire(http2.ErrCodeNo) })
	}
}

// onEndReceived completes a client's stream, or one that awaited only this.
func (s *Stream) onEndReceived(b *stream.Batch) {
	s.gotEnd = true
	switch {
	case s.sentEnd:
		s.close(b, nil)
	case s.conn.server == nil:
		s.reset(b, http2.ErrCodeNo, nil)
	}
}

// finish tells the handler, once, and frees what the stream holds.
func (s *Stream) finish(b *stream.Batch, err error) {
	if s.done {
		return
	}
	c := s.conn
	s.done = true
	c.open--
	s.queue.Clear()
	s.trailers.Free()
	s.trailers = nil
	s.recvWindow.close(c.budget.Growth)
	// Only a connection that has carried bulk need read the clock.
	if c.path.measured && s.recvWindow.settled == 0 {
		c.path.carriedSmall(time.Since(epoch))
	}
	if s.scheduled {
		s.scheduled = false
		c.ready = slices.DeleteFunc(c.ready, func(other *Stream) bool { return other == s })
	}
	if !s.answered && !c.shared() {
		c.cancellations.add(c.server.MaxStreams)
	}
	b.Closed(s.handler, s, err)
}

func (s *Stream) close(b *stream.Batch, err error) {
	s.finish(b, err)
	s.held.Set(0)
	if s.resetTimer != nil {
		s.resetTimer.Stop()
	}
	delete(s.conn.streams, s.id)
	s.conn.closeIfRetired()
	s.conn.room()
}
