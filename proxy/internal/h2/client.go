package h2

import (
	"context"
	"time"

	"golang.org/x/net/http2"

	"github.com/splitproxy/splitproxy/proxy/internal/budget"
	"github.com/splitproxy/splitproxy/proxy/internal/link"
	"github.com/splitproxy/splitproxy/proxy/internal/socket"
	"github.com/splitproxy/splitproxy/proxy/internal/stream"
)

const maxStreamID = 1<<31 - 1

// Client is the client role's configuration. Its functions may neither wait nor call back.
type Client struct {
	// Room is called whenever Open may have begun to succeed, and Leaving at a GOAWAY.
	Room, Leaving func()
	// Primer, if it returns a head for a connection's first request, has a request with
	// that head and no body go before it. The answer is ignored.
	Primer func(first *stream.Head) *stream.Head
}

// client is the state that only the client role has. It is under the link's lock.
type client struct {
	Client
	settled   chan struct{} // closed once the peer's settings can be trusted
	warming   bool          // settled is still open
	settleErr error
	narrowed  bool // the backend has been told to use narrowWindow
	pings     pings
	notice    notice
}

// NewClient begins a connection to a backend. It does not wait for SETTINGS,
// which some servers send only after they have seen a request.
func NewClient(sock *socket.Conn, b *budget.Budget, config Client) *Conn {
	l := new(link.Link)
	l.Init(sock, b, link.Backend)
	c := newConn(l, backendConnWindow)
	c.client = &client{Client: config, settled: make(chan struct{}), warming: true}
	l.Act(func(b *stream.Batch) {
		l.Enlarge()
		_, _ = l.Out.Write([]byte(http2.ClientPreface))
		c.greet(b, http2.Setting{ID: http2.SettingEnablePush, Val: 0})
	})
	return c
}

func (c *Conn) mayHaveRoom() {
	if c.client != nil {
		c.client.Room()
	}
}

// Open sends a request's head, on a connection that has been given notice or on one
// that has not. It fails with stream.ErrNoRoom or stream.LimitHeaderSize.
func (c *Conn) Open(b *stream.Batch, head *stream.Head, end bool, handler stream.Handler, onNotice bool) (s stream.Stream, err error) {
	err = stream.ErrNoRoom
	c.link.Locked(func() {
		if onNotice && c.client.notice.running && c.lastID > 0 || !onNotice && !c.goingAway {
			s, err = c.openStream(b, head, end, handler)
		}
	})
	return s, err
}

func (c *Conn) openStream(b *stream.Batch, head *stream.Head, end bool, handler stream.Handler) (stream.Stream, error) {
	// Until the backend has stated its limit, only one stream is sure of a place.
	limit := c.peer.maxStreams
	if c.client.warming {
		limit = 1
	}
	if c.lastID >= maxStreamID || c.link.Stopped() || int64(len(c.streams)) >= limit || c.cancellations.full() {
		return nil, stream.ErrNoRoom
	}
	// A server on net/http lets one upload that it does not read spend the whole
	// connection's window, and a call would wait behind that.
	// Nor is there any use in queueing more heads for one that reads nothing.
	if c.sendWindow < minSendWindow || c.link.Sock.Backlog() > maxBacklog {
		return nil, stream.ErrNoRoom
	}
	// Some servers close the whole connection over a list that is too long.
	if c.peer.maxHeaderBytes < maxWindow && int64(head.Size()) > c.peer.maxHeaderBytes {
		return nil, stream.LimitHeaderSize
	}
	if c.lastID == 0 {
		if before := c.client.Primer(head); before != nil {
			c.request(b, before, true)
		}
	}
	s := c.request(b, head, end)
	s.handler = handler
	return s, nil
}

// cancellationSlots is how many unanswered streams we may reset in a second
// before new ones go to another connection. A backend that limits its streams
// may close a connection on which they are reset faster than their handlers
// end, and would take other clients' calls with it.
func (c *Conn) cancellationSlots() int {
	const least = 100
	return int(min(max(c.peer.maxStreams, least), maxWindow))
}

// request takes the id and encodes the headers in one step, under the lock,
// because both must reach the wire in the order in which they were made.
func (c *Conn) request(b *stream.Batch, head *stream.Head, end bool) *Stream {
	c.lastID = (c.lastID + 1) | 1
	c.goingAway = c.goingAway || c.lastID >= maxStreamID
	s := c.newStream(c.lastID)
	s.begin(end)
	s.sendHeaders(b, head, end)
	c.updateConnWindow(b)
	return s
}

// Warming reports whether the backend has yet to state its limits.
func (c *Conn) Warming() (warming bool) {
	c.link.Locked(func() { warming = c.client.warming })
	return warming
}

// Settle waits until the backend has stated its limits. It fails if the
// connection ends first.
func (c *Conn) Settle(ctx context.Context) error {
	select {
	case <-c.client.settled:
		return c.client.settleErr
	case <-ctx.Done():
		return ctx.Err()
	}
}

// settle marks the end of the handshake. A first SETTINGS frame does not: cmux
// sends an empty one before the real server has seen the connection.
func (c *Conn) settle(err error) {
	if k := c.client; k != nil && k.warming {
		k.warming, k.settleErr = false, err
		close(k.settled)
	}
}

// NoticePeriod is how long a stopping backend is given calls that have nowhere else to go.
const NoticePeriod = 50 * time.Millisecond

// notice is the time after a GOAWAY that names the highest id. Its sender serves on
// until its next PING is answered, for the sake of requests that are on their way.
// Ours are on their way until the ingress has heard too, so that answer waits.
type notice struct {
	running bool
	ping    *[8]byte
}

func (c *Conn) onGoAway(f *http2.GoAwayFrame) {
	k := c.client
	if !c.goingAway && f.LastStreamID == maxStreamID && f.ErrCode == http2.ErrCodeNo {
		k.notice.running = true
		time.AfterFunc(NoticePeriod, func() { c.link.Act(c.endNotice) })
	} else {
		c.endNotice(c.link.Batch)
	}
	c.goingAway = true
	c.settle(nil)
	k.Leaving()
	for id, s := range c.streams {
		if id > f.LastStreamID {
			s.close(c.link.Batch, s.refusal())
		}
	}
	c.closeIfRetired()
}

// holdsPing reports whether the answer to this PING is kept for the end of the notice.
func (c *Conn) holdsPing(data [8]byte) bool {
	if c.client == nil || !c.client.notice.running || c.client.notice.ping != nil {
		return false
	}
	c.client.notice.ping = new(data)
	return true
}

func (c *Conn) endNotice(b *stream.Batch) {
	if ping := c.client.notice.ping; ping != nil {
		_ = c.framer.WritePing(true, *ping)
		c.link.Wrote(b)
	}
	c.client.notice = notice{}
	c.closeIfRetired()
}

// refusal is the error for a stream that the backend says it never processed.
// An answer that has already begun proves that wrong.
func (s *Stream) refusal() error {
	if s.in != inNothing {
		return resetError(http2.ErrCodeInternal)
	}
	return stream.ErrRefused
}

func (c *Conn) closeIfRetired() {
	if c.client != nil && c.goingAway && !c.client.notice.running && len(c.streams) == 0 {
		c.link.Stop(stream.ErrClosed)
	}
}
