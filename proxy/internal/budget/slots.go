package budget

import (
	"sync/atomic"
	"time"
)

// Silence is how long a request must have been silent, before its end, to give
// up its slot to a new one.
const Silence = 250 * time.Millisecond

// Slots is a count with a limit, for things that are refused rather than evicted.
type Slots struct {
	limit int64
	taken atomic.Int64
}

func NewSlots(limit int) *Slots { return &Slots{limit: int64(limit)} }

func (s *Slots) Take(n int) bool {
	for {
		taken := s.taken.Load()
		if taken+int64(n) > s.limit {
			return false
		}
		if s.taken.CompareAndSwap(taken, taken+int64(n)) {
			return true
		}
	}
}

func (s *Slots) Free(n int) { s.taken.Add(-int64(n)) }

func (s *Slots) Left() int { return int(s.limit - s.taken.Load()) }
