package socket

import (
	"context"
	"crypto/tls"
	"io"
	"math"
	"os"
	"time"

	"github.com/splitproxy/splitproxy/proxy/internal/poll"
)

const (
	// A handshake that is under way goes before new ones, but not once for each
	// byte that its peer cares to send.
	maxEarlyTurns = 16
	// A client that has been in line for this long may have given up.
	longWait = 10 * time.Millisecond
	never    = math.MaxInt64 / 2
)

// waiter is the task of a connection that a goroutine reads.
type waiter struct {
	conn     *Conn
	turned   chan struct{}
	deadline time.Duration // by poll.Now

	// These are for a handshake.
	received func(n int)
	turns    int
}

// Detach lets a goroutine read the connection and wait, until Drive.
func (c *Conn) Detach() {
	c.in.waiter = &waiter{conn: c, turned: make(chan struct{}, 1), deadline: never}
	c.Conn.Drive(c.in.waiter)
}

// Drive gives the connection's turns to a task, or with nil to none.
func (c *Conn) Drive(task poll.Task) {
	c.in.waiter = nil
	c.Conn.Drive(task)
}

func (w *waiter) Take(event poll.Event) int {
	if event.Writable {
		w.conn.Push()
	}
	poll.Signal(w.turned)
	return 0
}

func (*waiter) Settle() (again bool) { return false }

// Read waits for leave to go on after each wait of a handshake, which then computes.
func (w *waiter) Read(p []byte) (int, error) {
	for waited := false; poll.Now() < w.deadline; waited = true {
		n, err := w.conn.receive(p)
		if w.received != nil && n > 0 {
			if w.received(n); waited {
				w.awaitLeave(poll.UnderWay)
			}
		}
		if !poll.WouldBlock(err) {
			return n, err
		}
		select {
		case <-w.turned:
		case <-time.After(w.deadline - poll.Now()):
		}
	}
	return 0, os.ErrDeadlineExceeded
}

// awaitLeave moves the deadline back by the time spent in line.
func (w *waiter) awaitLeave(lane poll.Lane) (waited time.Duration) {
	if w.turns++; w.turns > maxEarlyTurns {
		lane = poll.NewClient
	}
	began := poll.Now()
	w.conn.AwaitLeave(lane)
	waited = poll.Now() - began
	w.deadline += waited
	return waited
}

// AcceptTLS follows Detach, and begins with any buffered bytes. It tells received
// of the bytes that the handshake reads, and returns its deadline, as moved.
func (c *Conn) AcceptTLS(config *tls.Config, deadline time.Duration, received func(n int)) (time.Duration, error) {
	w := c.in.waiter
	c.Rest()
	c.in.hello, c.in.unread, w.deadline = c.in.unread, nil, deadline
	received(len(c.in.hello))
	// Under overload, to sign for those who gave up would starve the rest.
	if w.awaitLeave(poll.NewClient) > longWait && c.Peer() != poll.PeerOpen {
		return 0, io.EOF
	}
	err := c.shakeHands(context.Background(), tls.Server((*wire)(c), config), received)
	c.Control(acknowledge) // or nginx, which uses Nagle's algorithm, sends its request 40 ms later
	return w.deadline, err
}

// Pause lets other work go between two steps of a handshake.
func (c *Conn) Pause() { c.in.waiter.awaitLeave(poll.UnderWay) }

// DialTLS is for a new connection, which it detaches.
func (c *Conn) DialTLS(ctx context.Context, config *tls.Config) error {
	c.Detach()
	c.in.waiter.awaitLeave(poll.NewBackend) // the hello's keys are made before any read
	return c.shakeHands(ctx, tls.Client((*wire)(c), config), func(int) {})
}

func (c *Conn) shakeHands(ctx context.Context, secure *tls.Conn, received func(n int)) error {
	w := c.in.waiter
	c.TLS, w.received = secure, received
	err := secure.HandshakeContext(ctx)
	if w.received = nil; err == nil {
		c.in.records = recordsOf(secure)
		c.in.records.takeBack(maxShelved)
	}
	return err
}
