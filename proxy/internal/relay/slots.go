package relay

import (
	"sync"
	"time"

	"github.com/splitproxy/splitproxy/proxy/internal/budget"
	"github.com/splitproxy/splitproxy/proxy/internal/stream"
)

// Slots limits open requests. When all are taken, the one that has been silent
// longest, unfinished and unanswered, gives way. A watch or a WebSocket never does.
type Slots struct {
	free *budget.Slots

	mu   sync.Mutex // taken after an exchange's
	line unfinished // the sentinel of a ring, longest silent first
}

func NewSlots(limit int) *Slots {
	s := &Slots{free: budget.NewSlots(limit)}
	s.line.prev, s.line.next = &s.line, &s.line
	return s
}

func (s *Slots) Left() int { return s.free.Left() }

// unfinished is an exchange's place in that line. It is under Slots.mu.
type unfinished struct {
	prev, next *unfinished
	x          *exchange
	heard      time.Duration // since the request began
}

// take must be called with no exchange locked.
func (s *Slots) take(b *stream.Batch) bool {
	if s.free.Take(1) {
		return true
	}
	for x := s.longestSilent(); x != nil; x = s.longestSilent() {
		if x.giveWay(b) {
			return true
		}
	}
	return false
}

func (s *Slots) longestSilent() *exchange {
	s.mu.Lock()
	defer s.mu.Unlock()
	if x := s.line.next.x; x != nil && x.record.Elapsed()-x.line.heard >= budget.Silence {
		return x
	}
	return nil
}

// giveWay reports whether x has handed over its slot.
func (x *exchange) giveWay(b *stream.Batch) bool {
	x.mu.Lock()
	defer x.mu.Unlock()
	if !x.inLine {
		return false
	}
	x.counted = false
	x.fail(b, x.lane.Full.GaveWay())
	return true
}

// standInLine moves x to the back of the line, or takes it out.
func (x *exchange) standInLine(stand bool, heard time.Duration) {
	if !stand && !x.inLine {
		return
	}
	s, place := x.lane.Slots, &x.line
	s.mu.Lock()
	defer s.mu.Unlock()
	if x.inLine {
		place.prev.next, place.next.prev = place.next, place.prev
	}
	if *place, x.inLine = (unfinished{}), stand; stand {
		*place = unfinished{s.line.prev, &s.line, x, heard}
		s.line.prev.next, s.line.prev = place, place
	}
}

func (x *exchange) noteRequest(p []byte) {
	if x.requestEnded || x.outcome.status != 0 || x.protocolChanges {
		x.standInLine(false, 0)
		return
	}
	resting := x.lane.Policy.pauses(x, p)
	if s, ok := x.client.(stream.Rester); ok {
		s.Rest(resting)
	}
	x.standInLine(!resting, x.record.Elapsed())
}
