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
	claims list.List // oldest first
}

func NewReserve(limit int) *Reserve { return &Reserve{free: limit} }

// Claim is one holder's share of a Reserve. Its holder serialises calls to it.
type Claim struct {
	reserve *Reserve
	owner   Owner

	// These are under reserve.mu.
	held  int
	since time.Time
	place *list.Element
}

func (c *Claim) Open(r *Reserve, owner Owner) { c.reserve, c.owner = r, owner }

// Grow claims n more bytes, and reports whether there was room.
func (c *Claim) Grow(n int) bool {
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
	if c.place == nil {
		c.since, c.place = now, r.claims.PushBack(c)
	}
	r.free -= n
	c.held += n
	return true
}

func (c *Claim) Release() {
	c.reserve.mu.Lock()
	defer c.reserve.mu.Unlock()
	c.release()
}

func (c *Claim) release() {
	if c.place != nil {
		c.reserve.claims.Remove(c.place)
	}
	c.reserve.free += c.held
	c.held, c.place = 0, nil
}
