package h2

import (
	"time"

	"golang.org/x/net/http2"

	"github.com/splitproxy/splitproxy/proxy/internal/budget"
	"github.com/splitproxy/splitproxy/proxy/internal/socket"
)

// Server is the server role's configuration.
type Server struct {
	// Accept starts a request, under the same terms as a Handler's methods.
	// It calls Stream.Handle if it wants to hear more.
	Accept func(b *Batch, s *Stream, r Request)
	// Refused, if set, is told of each stream that was reset for a limit
	// before Accept could see it.
	Refused func(Limit)

	MaxStreams int
	// HeaderTimeout, if set, limits the wait for the client's SETTINGS and for
	// the rest of a header block.
	HeaderTimeout time.Duration
	// Shared marks a client inside this process, which speaks for many.
	Shared bool
}

// Request is the start of a stream.
type Request struct {
	Fields Fields
	End    bool
	// Over, if set, is a limit that the request passed. Accept should answer
	// with an error; Fields may hold no more than it needs to choose its form.
	Over Limit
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
func (c *Conn) accept(id uint32, fields Fields, end bool) error {
	var h head
	request := Request{Fields: fields, End: end}
	valid := true
	if c.block.oversized() {
		request.Over, h.contentLength = LimitHeaderSize, -1
	} else {
		valid = h.parse(fields) && h.validRequest() && !c.block.malformed && (!end || h.contentLength <= 0)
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
		if valid && c.server.Refused != nil {
			c.server.Refused(over)
		}
		return err
	}
	if !c.shared() && c.cancellations.full(c.server.MaxStreams) {
		request.Over = LimitCancellations
	}
	s := c.newStream(id)
	s.gotHeaders, s.gotEnd, s.expected = true, end, h.contentLength
	c.updateConnWindow(&c.batch)
	c.announceRetirement(&c.batch)
	c.mu.Unlock()

	c.server.Accept(&c.batch, s, request)
	return nil
}

func (c *Conn) crowded() Limit {
	switch {
	case len(c.streams) >= c.server.MaxStreams:
		return LimitStreams
	case !c.shared() && c.sock.Backlog() > maxBacklog:
		return LimitBacklog
	}
	return ""
}

// Retire asks the client to open no more streams, as soon as that is safe.
func (c *Conn) Retire() {
	var b Batch
	c.mu.Lock()
	c.retiring = true
	c.announceRetirement(&b)
	c.mu.Unlock()
	b.Flush()
}

// announceRetirement sends GOAWAY only inside an open stream: on an idle
// connection nginx might hand it to a web client as the reply (rule 7). It
// names the highest id, because streams already on their way are still served.
func (c *Conn) announceRetirement(b *Batch) {
	if c.retiring && !c.sentGoAway && c.open > 0 {
		c.sentGoAway = true
		_ = c.framer.WriteGoAway(maxStreamID, http2.ErrCodeNo, nil)
		c.wrote(b)
	}
}

// Idle reports whether the connection has nothing left to do.
func (c *Conn) Idle() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.idle()
}

func (c *Conn) idle() bool { return c.open == 0 && c.sock.Backlog() == 0 }

// CloseIfIdle ends an idle connection with a bare FIN (rule 7).
func (c *Conn) CloseIfIdle() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.idle() {
		c.stop(ErrClosed)
	}
}

// mayHandOver reports whether another protocol may begin here (rule 2).
func (c *Conn) mayHandOver() bool {
	if c.shared() || c.block.streamID != 0 {
		return false
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.streams) == 0
}
