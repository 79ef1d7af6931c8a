package front

import (
	"cmp"
	"container/list"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/splitproxy/splitproxy/proxy/internal/budget"
	"github.com/splitproxy/splitproxy/proxy/internal/fault"
	"github.com/splitproxy/splitproxy/proxy/internal/poll"
	"github.com/splitproxy/splitproxy/proxy/internal/stream"
)

const (
	// refusalTimeout is the life of a connection kept only to be told something.
	refusalTimeout = time.Second
	// A search for stalled connections looks at them all, so it is done this seldom.
	searchPeriod = 100 * time.Millisecond
)

var errOverLimit = errors.New(fault.Connections.Cause)

// place holds a new connection to the limit.
func (f *Front) place(c *client) {
	got, displaced := f.clients.add(c)
	if displaced != nil {
		f.dismiss(displaced)
	}
	switch got {
	case none:
		c.link.Abort(stream.ErrClosed)
	case spare:
		time.AfterFunc(refusalTimeout, func() {
			if f.clients.change(c, spare, none) {
				f.dismiss(c)
			}
		})
	default:
		f.config.Budget.Review()
	}
}

// dismiss closes a connection that has lost its place. One that has been told of
// the limit was counted then.
func (f *Front) dismiss(c *client) {
	if !c.requested.Load() {
		f.config.Observer.Refused(fault.Connections.Limit)
	}
	c.link.Locked(func() { c.link.Stop(errOverLimit) })
	_ = c.link.Close()
}

// promote finds a place for a spare connection that has brought a request. Whoever
// has been silent longest, with no request or in the middle of one, gives way.
func (f *Front) promote(c *client) bool {
	for !f.clients.change(c, spare, regular) {
		victim := f.stalled.next(&f.clients)
		if victim == nil {
			return false
		}
		if victim != c && f.clients.change(victim, regular, none) {
			f.config.Observer.Refused(fault.Connections.Limit)
			victim.link.Abort(errOverLimit)
			return f.clients.change(c, spare, regular)
		}
	}
	return true
}

// stalledClients is the result of the last search, longest silent first.
type stalledClients struct {
	mu       sync.Mutex // taken before clients.mu and the links' locks
	found    []stalledClient
	searched time.Duration // by poll.Now
}

type stalledClient struct {
	*client
	since time.Duration
}

func (s *stalledClients) next(among *clients) *client {
	s.mu.Lock()
	defer s.mu.Unlock()
	if now := poll.Now(); s.searched == 0 || now-s.searched > searchPeriod {
		s.found, s.searched = nil, now
		for _, c := range among.all() {
			if since, stalled := c.stalled(); stalled {
				s.found = append(s.found, stalledClient{c, since})
			}
		}
		slices.SortFunc(s.found, func(a, b stalledClient) int { return cmp.Compare(a.since, b.since) })
	}
	for len(s.found) > 0 {
		c := s.found[0].client
		s.found[0], s.found = stalledClient{}, s.found[1:]
		if _, stalled := c.stalled(); stalled {
			return c
		}
	}
	return nil
}

func (c *client) stalled() (since time.Duration, stalled bool) {
	since, stalled = c.link.Stalled()
	return since, stalled && (!c.requested.Load() || poll.Now()-since >= budget.Silence)
}

// place is a connection's standing under the limit.
type place uint8

const (
	none      place = iota // it is on its way out
	anonymous              // it has yet to show its protocol
	regular
	spare // it is past the limit
)

// clients is the set of open connections. No link is called under its lock.
type clients struct {
	limit, maxSpares int
	refusing, closed atomic.Bool

	mu    sync.Mutex
	lines [spare + 1]list.List // by place, oldest first
}

// add returns the place that c gets, and whoever has lost theirs for it. At the
// limit, the oldest connection that has not shown its protocol makes room, so
// that silent ones cannot lock out those with requests.
func (cs *clients) add(c *client) (got place, displaced *client) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	switch got = anonymous; {
	case cs.closed.Load() || cs.refusing.Load():
		got = none
	case cs.placed() < cs.limit:
	case cs.lines[anonymous].Len() > 0:
		displaced = cs.lines[anonymous].Front().Value.(*client)
	case cs.lines[spare].Len() < cs.maxSpares:
		got = spare
	default:
		got, displaced = spare, cs.lines[spare].Front().Value.(*client)
	}
	if displaced != nil {
		cs.move(displaced, none)
	}
	c.place, c.line = got, cs.lines[got].PushBack(c)
	return got, displaced
}

func (cs *clients) placed() int { return cs.lines[anonymous].Len() + cs.lines[regular].Len() }

func (cs *clients) move(c *client, to place) {
	cs.lines[c.place].Remove(c.line)
	c.place, c.line = to, cs.lines[to].PushBack(c)
}

// change moves c if it is where the caller thinks, and reports whether it was.
func (cs *clients) change(c *client, from, to place) bool {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	if c.place != from || to == regular && cs.placed() == cs.limit {
		return false
	}
	cs.move(c, to)
	return true
}

// identify records that c has shown its protocol, and reports whether it is past the limit.
func (cs *clients) identify(c *client) (pastLimit bool) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	if c.place == anonymous {
		cs.move(c, regular)
	}
	return c.place != regular
}

func (cs *clients) remove(c *client) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	cs.lines[c.place].Remove(c.line)
	c.place = none
}

func (cs *clients) len() int {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	return cs.placed() + cs.lines[spare].Len()
}

func (cs *clients) all() (open []*client) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	for place := range cs.lines {
		for e := cs.lines[place].Front(); e != nil; e = e.Next() {
			open = append(open, e.Value.(*client))
		}
	}
	return open
}
