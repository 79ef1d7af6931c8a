// Package budget bounds what the proxy holds on behalf of its peers: bytes
// that wait for a slow reader, and slots for connections and requests.
package budget

import (
	"sync"
	"sync/atomic"
)

// Budget counts the bytes that all its accounts hold. Charging never blocks or
// fails, because the bytes have already arrived. Instead, an overspent budget
// evicts the accounts that have gone longest without progress.
type Budget struct {
	// Growth is the bytes by which flow-control windows may widen in all. It is
	// half the limit, so that growth alone never causes an eviction.
	Growth *Slots

	limit int64
	held  atomic.Int64

	mu         sync.Mutex
	stalled    Account // sentinel of a ring, longest-stalled first
	reclaiming bool
}

// New returns a budget of limit bytes.
func New(limit int) *Budget {
	b := &Budget{Growth: NewSlots(limit / 2), limit: int64(limit)}
	b.stalled.prev, b.stalled.next = &b.stalled, &b.stalled
	return b
}

// Held returns the bytes that accounts hold now.
func (b *Budget) Held() int { return int(b.held.Load()) }

// Spent reports whether new work should be refused.
func (b *Budget) Spent() bool { return b.held.Load() > b.limit }

// reclaim runs on a goroutine of its own, so that owners may charge under the
// same locks that their Evict takes.
func (b *Budget) reclaim() {
	b.mu.Lock()
	defer b.mu.Unlock()
	for b.Spent() && b.stalled.next != &b.stalled {
		victim := b.stalled.next
		victim.set(0)
		owner := victim.owner
		b.mu.Unlock()
		owner.Evict()
		b.mu.Lock()
	}
	b.reclaiming = false
}

// An Owner gives up its account's bytes when told to, usually by failing.
type Owner interface{ Evict() }

// OwnerFunc makes an Owner of a function.
type OwnerFunc func()

// Evict calls f.
func (f OwnerFunc) Evict() { f() }

// Account is one holder's share of a Budget. Its holder serialises calls to Set.
type Account struct {
	budget  *Budget
	owner   Owner
	charged int // as last set; lets an unchanged charge skip the lock

	held       int // under budget.mu; zero after an eviction
	prev, next *Account
}

// Open ties a to b. An account with no owner is counted but never evicted.
func (a *Account) Open(b *Budget, owner Owner) { a.budget, a.owner = b, owner }

// Set records that the account now holds n bytes. A fall counts as progress.
func (a *Account) Set(n int) {
	if n == a.charged {
		return
	}
	a.charged = n
	b := a.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	a.set(n)
	if b.Spent() && !b.reclaiming {
		b.reclaiming = true
		go b.reclaim()
	}
}

func (a *Account) set(n int) {
	if a.next != nil && n < a.held {
		a.prev.next, a.next.prev = a.next, a.prev
		a.prev, a.next = nil, nil
	}
	if a.next == nil && n > 0 && a.owner != nil {
		ring := &a.budget.stalled
		a.prev, a.next = ring.prev, ring
		ring.prev.next, ring.prev = a, a
	}
	a.budget.held.Add(int64(n - a.held))
	a.held = n
}
