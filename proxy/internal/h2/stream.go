package h2

import (
	"slices"
	"time"

	"golang.org/x/net/http2"

	"github.com/splitproxy/splitproxy/proxy/internal/budget"
)

// streamCost is charged for a stream that only its peer keeps alive, whatever
// else it holds.
const streamCost = 512

// Stream is one request and its response. Its methods do nothing once it has closed.
type Stream struct {
	conn    *Conn
	handler Handler
	id      uint32

	// The rest is under conn.mu.
	gotHeaders bool
	gotEnd     bool
	answered   bool // headers were sent
	ending     bool // the end is sent or queued
	sentEnd    bool
	scheduled  bool // in conn.ready
	done       bool // the handler has been told; the stream may still await the client's end

	expected   int64 // bytes still promised by content-length, or negative
	sendWindow int64 // negative after a SETTINGS that shrinks it
	recvWindow streamWindow
	queue      budget.Queue
	trailers   Fields
	held       budget.Account
	resetTimer *time.Timer
}

func (c *Conn) newStream(id uint32) *Stream {
	s := &Stream{conn: c, id: id, expected: -1, sendWindow: c.peer.initialWindow, recvWindow: newStreamWindow()}
	s.held.Open(c.budget, s)
	c.streams[id] = s
	c.open++
	return s
}

// Handle sets the handler. It may be called only in Server.Accept, before any
// other method.
func (s *Stream) Handle(handler Handler) { s.handler = handler }

// WriteHeaders sends headers, or trailers, which wait behind the stream's data.
func (s *Stream) WriteHeaders(b *Batch, fields Fields, end bool) {
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
	if s.done || s.ending {
		return
	}
	s.ending = end
	if s.queue.Len() > 0 {
		s.trailers = slices.Clone(fields)
		s.charge()
		return
	}
	s.sendHeaders(b, fields, end)
}

// WriteData sends as much of p as it can and queues a copy of the rest.
func (s *Stream) WriteData(b *Batch, p []byte, end bool) {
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
		s.charge()
		s.schedule()
	}
}

// Release lets the peer send n more bytes, because as many have left our memory.
func (s *Stream) Release(b *Batch, n int) {
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
	s.release(b, n)
}

func (s *Stream) release(b *Batch, n int) {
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

// Reset abandons the stream and whatever it has queued, unless its response is
// already complete.
func (s *Stream) Reset(b *Batch, code http2.ErrCode) {
	c := s.conn
	c.mu.Lock()
	defer c.mu.Unlock()
	if s.done {
		return
	}
	if c.server == nil && !s.gotHeaders {
		c.cancellations.add(c.cancellationSlots())
	}
	s.reset(b, code, Reset(code))
}

// Evict implements budget.Owner. gRPC clients read the code as RESOURCE_EXHAUSTED.
func (s *Stream) Evict() { s.expire(http2.ErrCodeEnhanceYourCalm) }

func (s *Stream) expire(code http2.ErrCode) {
	var b Batch
	s.conn.mu.Lock()
	if s.done {
		code = http2.ErrCodeNo
	}
	if s.conn.streams[s.id] == s {
		s.reset(&b, code, LimitBudget)
	}
	s.conn.mu.Unlock()
	b.Flush()
}

func (s *Stream) reset(b *Batch, code http2.ErrCode, reason error) {
	s.conn.sendReset(b, s.id, code)
	s.close(b, reason)
}

func (s *Stream) charge() {
	if s.queue.Len() == 0 {
		s.held.Set(0)
		return
	}
	s.held.Set(streamCost + s.queue.Size() + s.trailers.Size())
}

// onEndSent completes a server's stream. If the client is still sending, we do
// not follow with RST_STREAM(NO_ERROR) as grpc-go does: the client's end may be
// on its way, and nginx would read the reset as part of its next call (rule 4).
func (s *Stream) onEndSent(b *Batch) {
	s.sentEnd = true
	switch {
	case s.conn.server == nil:
	case s.gotEnd:
		s.close(b, nil)
	case s.conn.shared():
		s.reset(b, http2.ErrCodeNo, nil)
	default:
		s.finish(b, nil)
		s.held.Set(streamCost)
		s.resetTimer = time.AfterFunc(resetDelay, func() { s.expire(http2.ErrCodeNo) })
	}
}

// onEndReceived completes a client's stream, or one that awaited only this.
func (s *Stream) onEndReceived(b *Batch) {
	s.gotEnd = true
	switch {
	case s.sentEnd:
		s.close(b, nil)
	case s.conn.server == nil:
		s.reset(b, http2.ErrCodeNo, nil)
	}
}

// finish tells the handler, once, and frees what the stream holds.
func (s *Stream) finish(b *Batch, err error) {
	if s.done {
		return
	}
	c := s.conn
	s.done = true
	c.open--
	s.queue.Clear()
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
	b.notify(event{stream: s, err: err})
}

func (s *Stream) close(b *Batch, err error) {
	s.finish(b, err)
	s.held.Set(0)
	if s.resetTimer != nil {
		s.resetTimer.Stop()
	}
	delete(s.conn.streams, s.id)
	s.conn.closeIfRetired()
}
