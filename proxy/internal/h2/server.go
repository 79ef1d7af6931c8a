package h2

import (
	"time"

	"golang.org/x/net/http2"

	"github.com/splitproxy/splitproxy/proxy/internal/budget"
	"github.com/splitproxy/splitproxy/proxy/internal/socket"
	"github.com/splitproxy/splitproxy/proxy/internal/stream"
)

// Server is the server role's configuration.
type Server struct {
	Accept stream.Accept
	// Refused, if set, is told of each stream that was reset for a limit
	// before Accept could see it.
	Refused func(stream.Limit)

	MaxStreams int
	// HeaderTimeout, if set, limits the wait for the client's SETTINGS and for
	// the rest of a header block.
	HeaderTimeout time.Duration
	// Shared marks a client inside this process, which speaks for many.
	Shared bool
}

// NewServer answers a client whose preface has been read.
func NewServer(sock *socket.Conn, b *budget.Budget, server *Server) *Conn {
	c := newConn(sock, b, server)
	c.greet(
		http2.Setting{ID: http2.SettingMaxConcurrentStreams, Val: uint32(server.MaxStreams)},
		http2.Setting{ID: http2.SettingEnableConnectProtocol, Val: 1},
	)
	c.wrote(&c.batch)
	return c
}

// accept opens the stream for a new request.
func (c *Conn) accept(block *headerBlock) error {
	id, head, end := block.streamID, block.head, block.end
	request := stream.Request{Head: head, End: end}
	valid := true
	if block.oversized() {
		request.Err, head.Length = stream.LimitHeaderSize, stream.UnknownLength
	} else {
		valid = block.validRequest()
	}
	expected := head.Length
	if end || head.Upgrade != "" {
		head.Length = 0
	}

	c.mu.Lock()
	if c.closeErr != nil {
		c.mu.Unlock()
		return nil
	}
	c.lastID = id
	if over := c.crowded(); over != "" || !valid {
		code := http2.ErrCodeProtocol
		if valid {
			code = http2.ErrCodeRefusedStream
		}
		err := c.rejectStream(id, code)
		c.mu.Unlock()
		if block.hasConnection {
			over = stream.LimitConnectionHeader
		}
		if over != "" && c.server.Refused != nil {
			c.server.Refused(over)
		}
		return err
	}
	if !c.shared() && c.cancellations.full(c.server.MaxStreams) {
		request.Err = stream.LimitCancellations
	}
	s := c.newStream(id)
	s.gotHeaders, s.gotEnd, s.expected = true, end, expected
	c.updateConnWindow(&c.batch)
	c.announceRetirement(&c.batch)
	c.mu.Unlock()

	c.server.Accept(&c.batch, s, request)
	return nil
}

func (c *Conn) crowded() stream.Limit {
	switch {
	case len(c.streams) >= c.server.MaxStreams:
		return stream.LimitStreams
	case !c.shared() && c.sock.Backlog() > maxBacklog:
		return stream.LimitBacklog
	}
	return ""
}

// Retire asks the client to open no more streams, as soon as that is safe.
func (c *Conn) Retire() {
	var b stream.Batch
	c.mu.Lock()
	c.retiring = true
	c.announceRetirement(&b)
	c.mu.Unlock()
	b.Flush()
}

// announceRetirement sends GOAWAY only inside an open stream: on an idle
// connection nginx might hand it to a web client as the reply (rule 7). It
// names the highest id, because streams already on their way are still served.
func (c *Conn) announceRetirement(b *stream.Batch) {
	if c.retiring && !c.sentGoAway && c.open > 0 {
		c.sentGoAway = true
		_ = c.framer.WriteGoAway(maxStreamID, http2.ErrCodeNo, nil)
		c.wrote(b)
	}
}

// Idle reports whether the client has all that it asked for.
func (c *Conn) Idle() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.idle()
}

func (c *Conn) idle() bool { return c.open == 0 && c.out.Empty() && c.sock.Delivered() }

// CloseIfIdle ends an idle connection with a bare FIN (rule 7).
func (c *Conn) CloseIfIdle() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.idle() {
		c.stop(stream.ErrClosed)
	}
}

// mayHandOver reports whether another protocol may begin here (rule 2).
func (c *Conn) mayHandOver() bool {
	if c.shared() || c.block.streamID != 0 {
		return false
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.open == 0
}
