package budget

import "time"

// An Owner gives up its account's bytes when told to, usually by failing.
type Owner interface{ Evict() }

// A Mover is an Owner that may have made progress without saying so. It is asked
// before it is evicted as stalled.
type Mover interface{ Moving() bool }

type OwnerFunc func()

func (f OwnerFunc) Evict() { f() }

// Account is one holder's share of a Budget. Its holder serialises calls to it.
type Account struct {
	budget  *Budget
	owner   Owner
	charged int32 // as last set; lets an unchanged charge skip the lock
	held    int32 // under budget.mu; zero after an eviction
	kind    Kind

	prev, next *Account
	since      time.Duration // of the last progress, by the budget's epoch
}

// Open ties a to b. A Fixed account needs no owner.
func (a *Account) Open(b *Budget, kind Kind, owner Owner) { a.budget, a.kind, a.owner = b, kind, owner }

// Take is Set for bytes that the holder can do without, if they fit in so many quarters
// of the budget. The rest stays for queues, so that these never cause an eviction by themselves.
func (a *Account) Take(n, quarters int) bool {
	b := a.budget
	others := b.held.Load()
	if a.kind == Fixed {
		others = b.fixed.Load()
	}
	if others -= int64(a.charged); others > 0 && others+int64(n) > b.limit/4*int64(quarters) {
		return false
	}
	a.Set(n)
	return true
}

// tenure is how long a claim is safe from those that come after it.
const tenure = time.Second

// Claim is Set for bytes that are asked for before they are held. If they do not fit,
// they displace claims past their tenure, oldest first, and failing that are refused.
// So a burst costs only the latecomers, and peers that stall lock nobody out.
func (a *Account) Claim(n int) bool {
	b := a.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	for b.held.Load()+int64(n)-int64(a.held) > b.limit {
		oldest := b.victim()
		if oldest == nil || oldest == a || time.Since(b.epoch)-oldest.since < tenure {
			return false
		}
		oldest.set(0)
		go oldest.owner.Evict() // our caller may hold a lock that Evict takes
	}
	a.charged = int32(n)
	a.set(a.charged)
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

// Renew is Advance for a holder whose charge has not changed.
func (a *Account) Renew() { a.Advance(int(a.charged)) }

func (a *Account) update(n int, progress bool) {
	a.charged = int32(n)
	b := a.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	if progress {
		a.unlink()
	}
	a.set(a.charged)
	b.review()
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
		if a.prev, a.next = ring.prev, ring; a.kind != Optional { // which has no grace
			a.since = time.Since(b.epoch)
		}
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

// Input is the charge for a read buffer that waits for the rest of its bytes, or
// for its turn. That is fixed, but nothing makes it end. So past a quarter of
// the budget it is queued instead, and idle clients cannot lock out the rest.
type Input struct{ fixed, queued Account }

func (i *Input) Open(b *Budget, owner Owner) {
	i.fixed.Open(b, Fixed, nil)
	i.queued.Open(b, Queued, owner)
}

// Set records a read buffer, and the part of a head that a slow peer has yet to finish.
func (i *Input) Set(buffer, partial int, progress bool) {
	b := i.fixed.budget
	if buffer > int(i.fixed.charged) && b.fixed.Load()+int64(buffer) > b.limit/4 {
		buffer, partial = 0, partial+buffer
	}
	if i.fixed.Set(buffer); progress {
		i.queued.Advance(partial)
	} else {
		i.queued.Set(partial)
	}
}
