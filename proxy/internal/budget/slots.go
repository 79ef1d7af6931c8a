package budget

import "sync/atomic"

// Slots is a count with a limit, for things that are refused rather than evicted.
type Slots struct {
	limit int64
	taken atomic.Int64
}

// NewSlots returns limit free slots.
func NewSlots(limit int) *Slots { return &Slots{limit: int64(limit)} }

// Take takes n slots, if that many are free.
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

// Free returns n slots.
func (s *Slots) Free(n int) { s.taken.Add(-int64(n)) }
