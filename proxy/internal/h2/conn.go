// Package h2 is HTTP/2 on a link, in either role, built for relaying. It
// knows nothing of gRPC or of pools.
//
// A connection has one reader, and a stream has no goroutine. The reader
// hands each frame to the stream's handler, which typically writes it to a
// stream of another connection. What the peer's windows or socket will not take
// is queued and charged to a budget.
//
// The rules named in comments are the main port's, from docs/architecture.md.
// They cost nothing, so every connection keeps them.
package h2

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/net/http2"

	"github.com/splitproxy/splitproxy/proxy/internal/link"
	"github.com/splitproxy/splitproxy/proxy/internal/stream"
)

const frameHeaderSize = 9

// Conn is HTTP/2 on a link. It implements link.Codec.
type Conn struct {
	link   *link.Link
	server *Server // nil in the client role
	client *client // nil in the server role

	// These belong to the reader.
	frame       bytes.Reader
	block       headerBlock
	decoder     decoder
	gotSettings bool

	// The rest is under the link's lock.
	framer  *http2.Framer // its read half belongs to the reader
	encoder encoder

	streams     map[uint32]*Stream
	mostStreams int    // since the map was made
	open        int    // streams whose response is not complete
	lastID      uint32 // of the newest stream
	lastReset   uint32 // the highest stream that we reset
	ready       []*Stream
	overdue     []*Stream // owed a reset that cannot be sent yet
	sendWindow  int64
	recvWindow  recvWindow
	path        path
	peer        peerSettings
	flood       flood
	pinged      time.Duration // by poll.Now

	goingAway     bool // server: GOAWAY is sent. client: it takes no new streams.
	cancellations cancellations
}

type peerSettings struct {
	initialWindow  int64
	maxStreams     int64
	maxHeaderBytes int64
}

func newConn(l *link.Link, window int32) *Conn {
	c := &Conn{
		link:       l,
		streams:    make(map[uint32]*Stream),
		sendWindow: initialWindow,
		decoder:    decoder{limit: headerTableSize},
		recvWindow: recvWindow{size: window, available: window},
		peer:       peerSettings{initialWindow: initialWindow, maxStreams: maxWindow, maxHeaderBytes: maxWindow},
	}
	c.framer = http2.NewFramer(&l.Out, &c.frame)
	return c
}

func (c *Conn) greet(b *stream.Batch, settings ...http2.Setting) {
	settings = append(settings, http2.Setting{ID: http2.SettingMaxHeaderListSize, Val: stream.MaxHeadSize})
	_ = c.framer.WriteSettings(settings...)
	_ = c.framer.WriteWindowUpdate(0, uint32(c.recvWindow.size-initialWindow))
	c.link.Wrote(b)
}

// Start has a link read that keeps this codec. closed is told why it ended.
func (c *Conn) Start(closed func(error)) { c.link.Run(c, closed) }

func (c *Conn) Close() { _ = c.link.Close() }

func (c *Conn) Finish(cause error) error {
	c.block = headerBlock{}
	c.settle(cause)
	c.closeStreams(cause)
	c.sayWhy(cause)
	return cause
}

func (c *Conn) closeStreams(cause error) {
	for _, s := range c.streams {
		c.lastReset = max(c.lastReset, s.id)
		s.close(c.link.Batch, cause)
	}
	c.overdue = nil
}

func (c *Conn) sayWhy(err error) {
	code := http2.ErrCodeEnhanceYourCalm
	if fault, ok := errors.AsType[protocolError](err); ok {
		code = fault.code
	} else if _, ok := errors.AsType[stream.Limit](err); !ok {
		return
	}
	var lastPeerID uint32
	if c.server != nil {
		lastPeerID = c.lastID
	}
	_ = c.framer.WriteGoAway(lastPeerID, code, []byte(err.Error()))
}

// ErrHTTP1 ends a connection whose backend answers the preface in HTTP/1.
var ErrHTTP1 = errors.New("the backend answered in HTTP/1")

var resetCodes = [...]http2.ErrCode{
	stream.Broken:     http2.ErrCodeInternal,
	stream.Cancelled:  http2.ErrCodeCancel,
	stream.Refused:    http2.ErrCodeRefusedStream,
	stream.Overloaded: http2.ErrCodeEnhanceYourCalm,
	stream.Insecure:   http2.ErrCodeInadequateSecurity,
	stream.Vanished:   http2.ErrCodeInternal,
}

func resetError(code http2.ErrCode) error {
	reason := max(slices.Index(resetCodes[:], code), int(stream.Broken))
	return stream.Reset{Reason: stream.Reason(reason), Code: code.String()}
}

// protocolError is a peer's fault that ends the connection with a GOAWAY.
type protocolError struct {
	code   http2.ErrCode
	reason string
}

func (e protocolError) Error() string { return fmt.Sprintf("%v: %s", e.code, e.reason) }

func violation(reason string) error { return protocolError{http2.ErrCodeProtocol, reason} }
