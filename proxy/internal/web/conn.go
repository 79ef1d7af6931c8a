package web

import (
	"bytes"
	"errors"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/splitproxy/splitproxy/proxy/internal/budget"
	"github.com/splitproxy/splitproxy/proxy/internal/h2"
	"github.com/splitproxy/splitproxy/proxy/internal/origin"
	"github.com/splitproxy/splitproxy/proxy/internal/socket"
)

const (
	// lingerTimeout is how long a client may go on sending after our last
	// response, and so how long it has to notice that response (rule 6).
	lingerTimeout = 5 * time.Second

	// On a reused connection, net/http starts its clock only at this many bytes.
	clockedHeadSize = 4

	// A parsed header costs about this much beyond its bytes.
	headerLineCost = 128
	// An ordinary head is part of a request's fixed cost, and is not charged.
	freeHeadCost = 16 << 10
)

// Conn is a client's HTTP/1 connection.
type Conn struct {
	*socket.Conn
	server   *Server
	client   *origin.Client
	retiring atomic.Bool
	released chan struct{} // closed when net/http has finished with it

	mu       sync.Mutex
	state    connState
	headSize int
	headCost int
	held     budget.Account
}

type connState int

const (
	awaitingHead connState = iota
	serving
	released
)

// NewConn prepares to serve sock, whose first bytes may be buffered.
func (s *Server) NewConn(sock *socket.Conn, client *origin.Client) *Conn {
	c := &Conn{Conn: sock, server: s, client: client, released: make(chan struct{})}
	c.held.Open(s.Budget, c)
	return c
}

// Run serves the connection until it ends, and closes it.
func (c *Conn) Run() {
	select {
	case c.server.listener.conns <- c:
		<-c.released
	case <-c.server.ctx.Done():
	}
	_ = c.CloseWrite()
	c.Linger(lingerTimeout)
}

// Close is how net/http hands the connection back to Run.
func (c *Conn) Close() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.state == awaitingHead && c.headSize > h2.MaxHeaderListSize {
		c.server.Observer.Refused(string(h2.LimitHeaderSize))
	}
	if c.state != released {
		c.state = released
		c.held.Set(0)
		close(c.released)
	}
	return nil
}

// Read charges the budget for a large head, which net/http keeps in memory from
// its first byte to the end of its request.
func (c *Conn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.state == awaitingHead {
		if c.headSize == 0 && 0 < n && n < clockedHeadSize {
			_ = c.SetReadDeadline(time.Now().Add(c.server.HeaderTimeout))
		}
		c.headSize += n
		c.headCost += 2*n + headerLineCost*bytes.Count(p[:n], []byte{'\n'})
		c.held.Set(max(0, c.headCost-freeHeadCost))
		if c.headSize > 0 && errors.Is(err, os.ErrDeadlineExceeded) {
			c.server.Observer.Refused(string(h2.LimitHeaderTimeout))
			c.headSize = 0
		}
	}
	return n, err
}

func (c *Conn) awaitHead() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.state, c.headSize, c.headCost = awaitingHead, 0, 0
	c.held.Set(0)
}

// Evict implements budget.Owner.
func (c *Conn) Evict() {
	c.server.Observer.Refused(string(h2.LimitBudget))
	c.Abort()
}

// Retire makes the next response the last.
func (c *Conn) Retire() { c.retiring.Store(true) }

// Idle reports whether no request is in progress.
func (c *Conn) Idle() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.state == released || c.state == awaitingHead && c.headSize == 0
}

// CloseIfIdle closes the connection unless a request is in progress.
func (c *Conn) CloseIfIdle() {
	if c.Idle() {
		_ = c.Conn.Close()
	}
}

// closesAfter reports whether the response to r must be the connection's last.
func (c *Conn) closesAfter(r *http.Request) bool {
	// On the main port, no HTTP/1 connection may enter the ingress's pool, where
	// a gRPC call would draw it (rule 1).
	return c.client.Port == origin.Main || c.retiring.Load() || c.client.Refusal != nil ||
		// net/http hides a Content-Length beside chunking, and chunking in
		// HTTP/1.0. The hop in front may have believed either, so whatever
		// follows such a request cannot be trusted to be another.
		r.ContentLength < 0 || !r.ProtoAtLeast(1, 1)
}

func (s *Server) serveHTTP1(w http.ResponseWriter, r *http.Request) {
	c := r.Context().Value(connKey{}).(*Conn)
	c.mu.Lock()
	c.state = serving
	c.mu.Unlock()

	// The authority of a target in absolute form is already in Host, and may
	// come with a password.
	if r.RequestURI[0] != '/' && r.RequestURI != "*" {
		r.RequestURI = r.URL.RequestURI()
	}
	// By default net/http closes the request's body when the response begins,
	// which cuts short a backend that answers while it still reads.
	_ = http.NewResponseController(w).EnableFullDuplex()
	x := s.newExchange(w, r, c.client)
	x.conn = c
	refusal := s.admit(c.client, "")
	if x.serve(refusal) {
		return
	}
	if !r.ProtoAtLeast(1, 1) {
		c.Abort() // a FIN would mark the end of an HTTP/1.0 body
	}
	panic(http.ErrAbortHandler)
}
