package budget

import (
	"container/list"
	"sync"
	"time"
)

// tenure is how long a claim is safe from those that come after it.
const tenure = time.Second

// Reserve is a limit on bytes that are asked for before they are held. A claim
// that does not fit displaces those past their tenure, oldest first, and failing
// that is refused. So a burst costs only the latecomers, and peers that stall
// lock nobody out.
type Reserve struct {
	mu     sync.Mutex
	free   int
	claims list.List // those with an owner, oldest first
}

func NewReserve(limit int) *Reserve { return &Reserve{free: limit} }

// Claim is one holder's share of a Reserve. Its holder serialises calls to it.
type Claim struct {
	reserve *Reserve
	owner   Owner
	active  bool // lets Release skip the lock

	// These are under reserve.mu.
	held  int
	since time.Time
	place *list.Element
}

// Open ties c to r. A claim with no owner is never displaced.
func (c *Claim) Open(r *Reserve, owner Owner) { c.reserve, c.owner = r, owner }

// Grow claims n more bytes, and reports whether there was room.
func (c *Claim) Grow(n int) bool {
	if n <= 0 {
		return true
	}
	r := c.reserve
	r.mu.Lock()
	defer r.mu.Unlock()
	now := time.Now()
	for r.free < n {
		front := r.claims.Front()
		if front == nil || front == c.place {
			return false
		}
		oldest := front.Value.(*Claim)
		if now.Sub(oldest.since) < tenure {
			return false
		}
		oldest.release()
		go oldest.owner.Evict() // our caller may hold a lock that Evict takes
	}
	if c.place == nil && c.owner != nil {
		c.since, c.place = now, r.claims.PushBack(c)
	}
	r.free -= n
	c.held += n
	c.active = true
	return true
}

// Overdraw claims n more bytes that are held already, whether or not they fit.
func (c *Claim) Overdraw(n int) {
	c.reserve.mu.Lock()
	defer c.reserve.mu.Unlock()
	c.reserve.free -= n
	c.held += n
	c.active = true
}

func (c *Claim) Release() {
	if c.active {
		c.active = false
		c.reserve.mu.Lock()
		defer c.reserve.mu.Unlock()
		c.release()
	}
}

func (c *Claim) release() {
	if c.place != nil {
		c.reserve.claims.Remove(c.place)
	}
	c.reserve.free += c.held
	c.held, c.place = 0, nil
}
