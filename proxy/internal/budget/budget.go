// Package budget bounds what the proxy holds on behalf of its peers: bytes
// that wait for a slow reader, and slots for connections and requests.
package budget

import (
	"sync"
	"sync/atomic"
)

// Kind says what becomes of a charge when memory is short.
type Kind uint8

const (
	// Optional bytes, such as a copy for a retry, are not taken or are dropped
	// first. They are never a reason to refuse.
	Optional Kind = iota
	// Queued bytes wait for a slow peer. Whoever has gone longest without
	// progress is evicted.
	Queued
	// Fixed bytes decide admission, and never make their owner look stalled.
	Fixed
)

// Budget counts the bytes that all its accounts hold.
type Budget struct {
	// Growth is the bytes by which flow-control windows may widen in all. It is
	// half the limit, so that growth alone never causes an eviction.
	Growth *Slots

	limit       int64
	held, fixed atomic.Int64

	mu         sync.Mutex
	evictable  [Fixed]Account // by kind, the sentinel of a ring, longest-stalled first
	reclaiming bool
}

// New returns a budget of limit bytes.
func New(limit int) *Budget {
	b := &Budget{Growth: NewSlots(limit / 2), limit: int64(limit)}
	for kind := range b.evictable {
		ring := &b.evictable[kind]
		ring.prev, ring.next = ring, ring
	}
	return b
}

// Held returns the bytes that accounts hold now.
func (b *Budget) Held() int { return int(b.held.Load()) }

// Spent reports whether new work should be refused, because no eviction can
// make room for it.
func (b *Budget) Spent() bool { return b.fixed.Load() > b.limit }

func (b *Budget) overdrawn() bool { return b.held.Load() > b.limit }

// reclaim runs on a goroutine of its own, so that owners may charge under the
// same locks that their Evict takes.
func (b *Budget) reclaim() {
	b.mu.Lock()
	defer b.mu.Unlock()
	for victim := b.victim(); victim != nil && b.overdrawn(); victim = b.victim() {
		victim.set(0)
		owner := victim.owner
		b.mu.Unlock()
		owner.Evict()
		b.mu.Lock()
	}
	b.reclaiming = false
}

func (b *Budget) victim() *Account {
	for kind := range b.evictable {
		if ring := &b.evictable[kind]; ring.next != ring {
			return ring.next
		}
	}
	return nil
}

// An Owner gives up its account's bytes when told to, usually by failing.
type Owner interface{ Evict() }

// OwnerFunc makes an Owner of a function.
type OwnerFunc func()

// Evict calls f.
func (f OwnerFunc) Evict() { f() }

// Account is one holder's share of a Budget. Its holder serialises calls to it.
type Account struct {
	budget  *Budget
	owner   Owner
	charged int32 // as last set; lets an unchanged charge skip the lock
	held    int32 // under budget.mu; zero after an eviction
	kind    Kind

	prev, next *Account
}

// Open ties a to b. A Fixed account needs no owner.
func (a *Account) Open(b *Budget, kind Kind, owner Owner) { a.budget, a.kind, a.owner = b, kind, owner }

// Take is Set for bytes that the holder can do without. Half the budget stays
// for queues, so that these never cause an eviction by themselves.
func (a *Account) Take(n int) bool {
	b := a.budget
	others := b.held.Load()
	if a.kind == Fixed {
		others = b.fixed.Load()
	}
	if others -= int64(a.charged); others > 0 && others+int64(n) > b.limit/2 {
		return false
	}
	a.Set(n)
	return true
}

// Set records that the account now holds n bytes. It cannot fail, because they
// have already arrived. A fall counts as progress.
func (a *Account) Set(n int) {
	if n != int(a.charged) {
		a.update(n, false)
	}
}

// Advance is Set for a holder that has made progress, whatever it holds now.
func (a *Account) Advance(n int) {
	if n != 0 || a.charged != 0 {
		a.update(n, true)
	}
}

func (a *Account) update(n int, progress bool) {
	a.charged = int32(n)
	b := a.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	if progress {
		a.unlink()
	}
	a.set(a.charged)
	if b.overdrawn() && !b.reclaiming && b.victim() != nil {
		b.reclaiming = true
		go b.reclaim()
	}
}

func (a *Account) set(n int32) {
	b := a.budget
	if n < a.held {
		a.unlink()
	}
	if a.kind == Fixed {
		b.fixed.Add(int64(n - a.held))
	} else if a.next == nil && n > 0 {
		ring := &b.evictable[a.kind]
		a.prev, a.next = ring.prev, ring
		ring.prev.next, ring.prev = a, a
	}
	b.held.Add(int64(n - a.held))
	a.held = n
}

func (a *Account) unlink() {
	if a.next != nil {
		a.prev.next, a.next.prev = a.next, a.prev
		a.prev, a.next = nil, nil
	}
}
