// Package budget bounds what the proxy holds on behalf of its peers: bytes
// that wait for a slow reader, and slots for connections and requests.
package budget

import (
	"sync"
	"sync/atomic"
	"time"
)

// Kind says what becomes of a charge when memory is short.
type Kind uint8

const (
	// Optional bytes, such as a copy for a retry, are not taken or are dropped
	// first. They are never a reason to refuse.
	Optional Kind = iota
	// Queued bytes wait for a slow peer. Whoever has stalled for longest
	// is evicted.
	Queued
	// Fixed bytes decide admission, and never make their owner look stalled.
	Fixed
)

// Stall is how long a holder must have gone without progress to count as stalled.
// A slow reader's kernel opens its window only about once a second.
const Stall = 3 * time.Second

// Budget counts the bytes that all its accounts hold.
//
// Once past its limit it is short, until an eighth is free again. Meanwhile senders
// are slowed, and those who have stalled are evicted. Half the limit further is a
// ceiling, past which nobody is given the time to stall.
type Budget struct {
	// Growth is the bytes by which flow-control windows may widen in all. It is
	// half the limit, so that growth alone never causes an eviction.
	Growth *Slots
	// Receiving is the bytes of receive buffer that sockets may have beyond a small
	// one each. Peers can fill these before anything is charged.
	Receiving *Slots
	// Sockets is the part of the memory that is the kernel's.
	Sockets Sockets
	// Spare returns memory that is set aside for other uses and is not in
	// use. It adds to the limit. Whoever lowers it calls Review.
	Spare func() int

	limit       int64
	held, fixed atomic.Int64
	short       atomic.Bool // changed under mu
	epoch       time.Time

	mu         sync.Mutex
	evictable  [Fixed]Account // by kind, the sentinel of a ring, longest-stalled first
	reclaiming bool
	recheck    *time.Timer // set while reclaiming waits for a holder to stall
}

func New(limit int) *Budget {
	b := &Budget{Growth: NewSlots(limit / 2), Receiving: NewSlots(limit), Spare: func() int { return 0 }, limit: int64(limit), epoch: time.Now()}
	for kind := range b.evictable {
		ring := &b.evictable[kind]
		ring.prev, ring.next = ring, ring
	}
	return b
}

func (b *Budget) Held() int { return int(b.held.Load()) }

// Spent reports whether new work should be refused, because no eviction can
// make room for it.
func (b *Budget) Spent() bool { return b.fixed.Load() > b.limit }

// Tight reports whether nothing should grow that can do without.
func (b *Budget) Tight() bool { return b.past(-b.limit / 2) }

// Widen takes n of Growth for a socket's buffers. Those may have only half of it,
// because a transfer that pauses keeps them.
func (b *Budget) Widen(n int) bool {
	return !b.Tight() && int64(b.Growth.Left()-n) >= b.limit/4 && b.Growth.Take(n)
}

// Short reports whether senders should be slowed.
func (b *Budget) Short() bool { return b.short.Load() }

func (b *Budget) atCeiling() bool { return b.past(b.limit / 2) }

func (b *Budget) past(margin int64) bool {
	held := b.held.Load() - margin
	return held > b.limit && held > b.limit+int64(b.Spare())
}

// Review begins to evict, if the budget is overdrawn.
func (b *Budget) Review() {
	if b.past(0) {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.review()
	}
}

func (b *Budget) review() {
	if !b.judge() || b.reclaiming {
		return
	}
	if victim := b.victim(); victim != nil && (b.recheck == nil || b.grace(victim) <= 0) {
		b.reclaiming = true
		go b.reclaim()
	}
}

// judge brings Short up to date, and returns it.
func (b *Budget) judge() bool {
	short := b.past(0) || b.Short() && b.past(-b.limit/8)
	if short != b.Short() {
		b.short.Store(short)
	}
	return short
}

// grace returns how long a holder has left to make progress.
func (b *Budget) grace(a *Account) time.Duration {
	if a.kind == Optional || b.atCeiling() {
		return 0
	}
	return a.since + Stall - time.Since(b.epoch)
}

// reclaim runs on a goroutine of its own, so that owners may charge under the
// same locks that their methods take.
func (b *Budget) reclaim() {
	b.mu.Lock()
	defer b.mu.Unlock()
	for victim := b.victim(); b.judge() && victim != nil; victim = b.victim() {
		if grace := b.grace(victim); grace > 0 {
			b.reviewAfter(grace)
			break
		}
		b.evict(victim)
	}
	b.reclaiming = false
}

func (b *Budget) reviewAfter(d time.Duration) {
	if b.recheck == nil {
		b.recheck = time.AfterFunc(d, func() {
			b.mu.Lock()
			defer b.mu.Unlock()
			b.recheck = nil
			b.review()
		})
	}
}

// evict gives up the lock while it calls the owner.
func (b *Budget) evict(victim *Account) {
	owner, since := victim.owner, victim.since
	if mover, ok := owner.(Mover); ok && !b.atCeiling() {
		b.mu.Unlock()
		moving := mover.Moving()
		b.mu.Lock()
		if victim != b.victim() || victim.since != since { // it has taken its new place itself
			return
		}
		if moving {
			victim.unlink()
			victim.set(victim.held)
			return
		}
	}
	victim.set(0)
	b.mu.Unlock()
	defer b.mu.Lock()
	owner.Evict()
}

func (b *Budget) victim() *Account {
	for kind := range b.evictable {
		if ring := &b.evictable[kind]; ring.next != ring {
			return ring.next
		}
	}
	return nil
}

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
