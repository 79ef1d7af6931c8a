package proxy

import (
	"container/list"
	"maps"
	"slices"
	"sync"

	"github.com/splitproxy/splitproxy/proxy/internal/backend"
	"github.com/splitproxy/splitproxy/proxy/internal/budget"
	"github.com/splitproxy/splitproxy/proxy/internal/origin"
	"github.com/splitproxy/splitproxy/proxy/internal/socket"
)

// spareConnections are accepted past the limit, so that they can be told of it.
const spareConnections = 128

// session is a connection once its protocol is known.
type session interface {
	Start(then func(error))
	// Retire asks the client to stop using the connection.
	Retire()
	Idle() bool
	CloseIfIdle()
}

// client is an accepted connection.
type client struct {
	sock   *socket.Conn
	origin origin.Client
	web    backend.Session

	handshake budget.Account

	// These are under clients.mu.
	session session       // nil until the protocol is known
	silent  *list.Element // its place in clients.silent until then
	spare   bool
}

// clients is the set of open connections.
type clients struct {
	limit int

	mu       sync.Mutex
	open     map[*client]struct{}
	silent   list.List // oldest first
	spares   int
	retiring bool
	closed   bool
}

func newClients(limit int) *clients {
	return &clients{limit: limit, open: make(map[*client]struct{})}
}

type verdict int

const (
	admitted verdict = iota
	displacedAnother
	toBeTold
	dropped
	tooLate
)

// add admits c if it can. At the limit, the connection that has been silent
// longest makes room, so that silent ones cannot lock out those with requests.
func (cs *clients) add(c *client) verdict {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	result := admitted
	switch {
	case cs.closed:
		return tooLate
	case len(cs.open)-cs.spares < cs.limit:
	case cs.silent.Len() > 0:
		oldest := cs.silent.Front().Value.(*client)
		cs.forget(oldest)
		_ = oldest.sock.Close()
		result = displacedAnother
	case cs.spares < spareConnections:
		c.spare, result = true, toBeTold
		cs.spares++
	default:
		return dropped
	}
	cs.open[c] = struct{}{}
	if !c.spare {
		c.silent = cs.silent.PushBack(c)
	}
	return result
}

// begin records that c has shown its protocol.
func (cs *clients) begin(c *client, s session) {
	cs.mu.Lock()
	cs.breakSilence(c)
	c.session = s
	retiring := cs.retiring
	cs.mu.Unlock()
	if retiring {
		s.Retire()
	}
}

func (cs *clients) breakSilence(c *client) {
	if c.silent != nil {
		cs.silent.Remove(c.silent)
		c.silent = nil
	}
}

func (cs *clients) remove(c *client) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	cs.forget(c)
}

func (cs *clients) forget(c *client) {
	cs.breakSilence(c)
	delete(cs.open, c)
	if c.spare {
		cs.spares--
	}
}

// retire returns each open connection's session, which may be nil, and makes
// sure that later sessions retire too.
func (cs *clients) retire() map[*client]session {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	cs.retiring = true
	sessions := make(map[*client]session, len(cs.open))
	for c := range cs.open {
		sessions[c] = c.session
	}
	return sessions
}

// close closes every connection, and admits no more.
func (cs *clients) close() {
	cs.mu.Lock()
	cs.closed = true
	open := slices.Collect(maps.Keys(cs.open))
	cs.mu.Unlock()
	for _, c := range open {
		c.sock.Abort()
	}
}
