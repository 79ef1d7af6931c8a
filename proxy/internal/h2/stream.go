package h2

import (
	"maps"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/net/http2"

	"github.com/splitproxy/splitproxy/proxy/internal/budget"
	"github.com/splitproxy/splitproxy/proxy/internal/poll"
	"github.com/splitproxy/splitproxy/proxy/internal/stream"
)

// streamCost is charged for a stream that only its peer keeps alive, whatever
// else it holds.
const streamCost = 512

// inbound is how far the peer's message has come.
type inbound uint8

const (
	inNothing inbound = iota
	inBody
	inEnded
)

// outbound is how far our message has come.
type outbound uint8

const (
	outNothing outbound = iota // but perhaps interim heads
	outBody
	outEnding // the end is queued
	outEnded
)

// Stream is one request and its response. It implements stream.Accepted.
type Stream struct {
	conn    *Conn
	handler stream.Handler
	id      uint32
	resting atomic.Bool

	// The rest is under the link's lock.
	in        inbound
	out       outbound
	tunnel    bool // it lasts until both sides have ended
	scheduled bool // in conn.ready
	done      bool // the handler has been told; the stream may still await the client's end

	expected   int64 // bytes still promised by content-length, or negative
	sendWindow int64 // negative after a SETTINGS that shrinks it
	recvWindow streamWindow
	*waiting   // nil until it has had to wait
}

// waiting is what a stream holds for a slow peer, and more than half of its size.
type waiting struct {
	queue      budget.Queue
	trailers   *stream.Head
	held       budget.Account
	resetTimer *time.Timer
}

func (s *Stream) beginToWait() {
	if s.waiting == nil {
		s.waiting = new(waiting)
		s.held.Open(s.conn.link.Budget, budget.Queued, s)
	}
}

func (s *Stream) queued() bool { return s.waiting != nil && s.queue.Len() > 0 }

func (c *Conn) newStream(id uint32) *Stream {
	s := &Stream{conn: c, id: id, expected: -1, sendWindow: c.peer.initialWindow, recvWindow: newStreamWindow()}
	c.streams[id] = s
	c.open++
	c.mostStreams = max(c.mostStreams, len(c.streams))
	return s
}

// forget gives back the room that a burst of streams has left, which a map keeps.
func (c *Conn) forget(s *Stream) {
	const ordinary = 64
	if delete(c.streams, s.id); c.mostStreams > ordinary && len(c.streams) < c.mostStreams/8 {
		c.streams, c.mostStreams, c.ready = maps.Collect(maps.All(c.streams)), len(c.streams), slices.Clone(c.ready)
	}
}

func (s *Stream) Handle(handler stream.Handler) { s.handler = handler }

func (s *Stream) Rest(resting bool) { s.resting.Store(resting) }

func (s *Stream) writable() bool { return !s.done && s.out < outEnding }

// begin records a final head, or data, which may end our message.
func (s *Stream) begin(end bool) {
	if s.out = outBody; end {
		s.out = outEnding
	}
}

func (s *Stream) WriteHead(b *stream.Batch, head *stream.Head, end bool) {
	tunnel := head.Status == http.StatusSwitchingProtocols
	switch {
	case tunnel: // RFC 8441 opens a tunnel with 200
		head = &stream.Head{Status: http.StatusOK, Fields: head.Fields}
	case head.Status == http.StatusNotModified: // Go's client would wait for a body of that length
		head.Fields = head.Fields.Without("content-length")
	}
	s.conn.link.Locked(func() {
		if !s.writable() {
			return
		}
		if !head.Interim() {
			s.tunnel = tunnel
			s.begin(end)
		}
		s.sendHeaders(b, head, end)
	})
}

// WriteTrailers ends the stream, behind its data.
func (s *Stream) WriteTrailers(b *stream.Batch, trailers stream.Fields) {
	s.conn.link.Locked(func() {
		if !s.writable() {
			return
		}
		if s.out = outEnding; !s.queued() {
			s.sendHeaders(b, &stream.Head{Fields: trailers}, true)
			return
		}
		s.trailers = trailers.Clone()
		s.held.Set(s.footprint())
	})
}

func (s *Stream) WriteData(b *stream.Batch, p []byte, end bool) {
	s.conn.link.Locked(func() {
		if s.writable() {
			s.writeData(b, p, end)
		}
	})
}

func (s *Stream) writeData(b *stream.Batch, p []byte, end bool) {
	s.begin(end)
	if !s.queued() && (end || !s.conn.link.PutOff(b)) {
		if len(p) == 0 && end {
			s.frameData(b, nil, true)
		}
		for len(p) > 0 && s.sendable() > 0 {
			n := min(len(p), s.sendable())
			s.frameData(b, p[:n], end && n == len(p))
			p = p[n:]
		}
		if len(p) == 0 && end {
			s.onEndSent(b)
		}
	}
	if len(p) > 0 {
		s.beginToWait()
		s.queue.Append(p)
		s.held.Set(s.footprint())
		s.schedule()
	}
}

// Release lets the peer send n more bytes, because as many have left our memory.
func (s *Stream) Release(b *stream.Batch, n int) { s.conn.link.Locked(func() { s.release(b, n) }) }

// HangUp cancels a response that has begun. HTTP/2 has no other way to pass on a
// client's FIN, and one that comes this late is a disconnect.
func (s *Stream) HangUp(b *stream.Batch) {
	s.conn.link.Locked(func() {
		if !s.done && s.in != inNothing {
			s.reset(b, http2.ErrCodeCancel, resetError(http2.ErrCodeCancel))
		}
	})
}

// Reset abandons the stream and whatever it has queued, unless its response is
// already complete.
func (s *Stream) Reset(b *stream.Batch, why stream.Reason) {
	c, code := s.conn, resetCodes[why]
	c.link.Locked(func() {
		switch {
		case s.done:
			return
		case why == stream.Vanished && c.open == 1 && c.server != nil:
			c.link.Stop(stream.ErrClosed)
			s.close(b, resetError(code))
			return
		case c.client != nil && s.in == inNothing:
			c.cancellations.add(c.cancellationSlots())
		}
		s.reset(b, code, resetError(code))
	})
}

// Moving implements budget.Mover. A stream that only waits for its turn on a
// connection that moves has not stalled, and nor has its other side.
func (s *Stream) Moving() (moving bool) {
	l := s.conn.link
	l.Act(func(b *stream.Batch) {
		if moving = s.scheduled && l.Advancing(); moving {
			s.held.Renew() // first, so that it is again asked before that side is
			b.Sent(s.handler, s, 0)
		}
	})
	return moving
}

// Evict implements budget.Owner. gRPC clients read the code as RESOURCE_EXHAUSTED.
func (s *Stream) Evict() {
	c := s.conn
	c.link.Act(func(b *stream.Batch) {
		switch {
		case c.streams[s.id] != s:
		case !s.done:
			s.reset(b, http2.ErrCodeEnhanceYourCalm, stream.LimitBudget)
		case c.open > 0:
			s.reset(b, http2.ErrCodeNo, nil)
		default: // rule 3 forbids the reset
			c.lastReset = max(c.lastReset, s.id)
			s.close(b, nil)
		}
	})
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
	s.out = outEnded
	switch {
	case s.conn.server == nil:
	case s.in == inEnded:
		s.close(b, nil)
	case s.tunnel:
	default:
		s.finish(b, nil)
		s.beginToWait()
		s.held.Set(streamCost)
		s.resetTimer = time.AfterFunc(resetDelay, func() { s.conn.link.Act(s.onOverdue) })
	}
}

// onOverdue resets a stream that its client has not ended, but only where that
// cannot reach a web client: the end may merely be held up, on a connection that
// nginx has pooled already. A client with no window left has not sent it.
func (s *Stream) onOverdue(b *stream.Batch) {
	c := s.conn
	switch s.resetTimer = nil; {
	case c.streams[s.id] != s:
	case c.open > 0 || s.recvWindow.available == 0:
		s.reset(b, http2.ErrCodeNo, nil)
	default:
		c.overdue = append(c.overdue, s)
	}
}

// resetOverdue runs as the client opens a stream, behind any end that was on its way.
func (c *Conn) resetOverdue(b *stream.Batch) {
	for _, s := range c.overdue {
		if c.streams[s.id] == s {
			s.reset(b, http2.ErrCodeNo, nil)
		}
	}
	c.overdue = nil
}

// onLateData takes DATA for a stream that we ended first, and which is therefore waiting.
func (s *Stream) onLateData(b *stream.Batch, n int, end bool) {
	s.recvWindow.available = max(0, s.recvWindow.available-int32(n))
	if end {
		s.onEndReceived(b)
	} else if s.resetTimer == nil && s.recvWindow.available == 0 {
		s.reset(b, http2.ErrCodeNo, nil)
	}
}

// onEndReceived completes a client's stream, or one that awaited only this.
func (s *Stream) onEndReceived(b *stream.Batch) {
	s.in = inEnded
	switch {
	case s.out == outEnded:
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
	if s.waiting != nil {
		s.queue.Clear()
		s.trailers.Free()
		s.trailers = nil
	}
	s.recvWindow.close(c.link.Budget.Growth)
	// Only a connection that has carried bulk need read the clock.
	if c.path.measured && s.recvWindow.settled == 0 {
		c.path.carriedSmall(poll.Now())
	}
	if s.scheduled {
		s.scheduled = false
		c.ready = slices.DeleteFunc(c.ready, func(other *Stream) bool { return other == s })
	}
	if s.out == outNothing && c.server != nil {
		c.cancellations.add(c.server.MaxStreams)
	}
	b.Closed(s.handler, s, err)
}

func (s *Stream) close(b *stream.Batch, err error) {
	if s.finish(b, err); s.waiting != nil {
		if s.held.Set(0); s.resetTimer != nil {
			s.resetTimer.Stop()
		}
	}
	s.conn.forget(s)
	s.conn.closeIfRetired()
	s.conn.mayHaveRoom()
}
