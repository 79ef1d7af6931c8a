package h2

import (
	"time"

	"golang.org/x/net/http2"

	"github.com/splitproxy/splitproxy/proxy/internal/link"
	"github.com/splitproxy/splitproxy/proxy/internal/stream"
)

type Server struct {
	Accept stream.Accept
	// Refused is told of each stream that was reset for a limit
	// before Accept could see it.
	Refused func(stream.Limit)

	MaxStreams int
	// HeaderTimeout limits the wait for the client's SETTINGS and for
	// the rest of a header block.
	HeaderTimeout time.Duration
}

// NewServer answers a client whose preface has been read.
func NewServer(l *link.Link, server *Server) *Conn {
	c := newConn(l, connWindow)
	c.server, l.Linger = server, closeTimeout
	l.Locked(func() {
		c.greet(l.Batch,
			http2.Setting{ID: http2.SettingMaxConcurrentStreams, Val: uint32(server.MaxStreams)},
			http2.Setting{ID: http2.SettingEnableConnectProtocol, Val: 1},
		)
	})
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

	var s *Stream
	var over stream.Limit
	var err error
	b := c.link.Batch
	c.link.Locked(func() {
		if c.link.Stopped() {
			return
		}
		c.lastID = id
		c.resetOverdue(b)
		switch over = c.crowded(); {
		case !valid:
			err = c.rejectStream(id, http2.ErrCodeProtocol)
		case over != "":
			err = c.rejectStream(id, http2.ErrCodeRefusedStream)
		default:
			s = c.admit(id, &request, expected)
		}
	})
	if block.hasConnection {
		over = stream.LimitConnectionHeader
	}
	if s != nil {
		c.server.Accept(b, s, request)
	} else if over != "" {
		c.server.Refused(over)
	}
	return err
}

func (c *Conn) admit(id uint32, request *stream.Request, expected int64) *Stream {
	if c.cancellations.full() {
		request.Err = stream.LimitCancellations
	}
	s := c.newStream(id)
	if s.in, s.expected = inBody, expected; request.End {
		s.in = inEnded
	}
	c.updateConnWindow(c.link.Batch)
	c.OnRetire(c.link.Batch)
	return s
}

func (c *Conn) crowded() stream.Limit {
	switch {
	case len(c.streams) >= c.server.MaxStreams:
		return stream.LimitStreams
	case c.link.Sock.Backlog() > maxBacklog:
		return stream.LimitBacklog
	}
	return ""
}

// OnRetire sends GOAWAY only inside an open stream: on an
// idle connection nginx might hand it to a web client as the reply (rule 7). It
// names the highest id, because streams already on their way are still served.
func (c *Conn) OnRetire(b *stream.Batch) {
	if c.link.Retiring() && !c.goingAway && c.open > 0 {
		c.goingAway = true
		_ = c.framer.WriteGoAway(maxStreamID, http2.ErrCodeNo, nil)
		c.link.Wrote(b)
	}
}

func (c *Conn) Idle() bool { return c.open == 0 }

func (c *Conn) Stalled() bool {
	for _, s := range c.streams {
		if !s.done && (s.in == inEnded || s.out != outNothing || s.resting.Load()) {
			return false
		}
	}
	return c.lastID == 0 || c.open > 0
}

// handOver reports whether another protocol may begin here (rule 2). If so, it
// forgets the streams that await only the client's end.
func (c *Conn) handOver() (may bool) {
	if c.client != nil || c.block.streamID != 0 {
		return false
	}
	c.link.Locked(func() {
		if may = c.open == 0; may {
			c.closeStreams(stream.ErrHandover)
		}
	})
	return may
}
