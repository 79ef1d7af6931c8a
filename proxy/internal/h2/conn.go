package h2

import (
	"bytes"
	"errors"
	"sync"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"github.com/splitproxy/splitproxy/proxy/internal/budget"
	"github.com/splitproxy/splitproxy/proxy/internal/socket"
)

const headerTableSize = 4096

// Conn is an HTTP/2 connection. NewServer and NewClient make one, and Run reads it.
type Conn struct {
	sock   *socket.Conn
	budget *budget.Budget
	server *Server // nil in the client role

	// These belong to the reader.
	batch       Batch
	frame       bytes.Reader
	block       headerBlock
	decoder     *hpack.Decoder
	gotSettings bool
	timed       bool // a read deadline is set
	inputHeld   budget.Account

	mu         sync.Mutex
	framer     *http2.Framer // its read half belongs to the reader
	encoder    encoder
	out        output
	dirty      bool // some Batch will flush out
	outputHeld budget.Account
	closeErr   error

	streams    map[uint32]*Stream
	open       int    // streams whose response is not complete
	lastID     uint32 // of the newest stream
	lastReset  uint32 // the highest stream that we reset
	ready      []*Stream
	sendWindow int64
	recvWindow recvWindow
	path       path
	peer       peerSettings
	flood      flood

	retiring      bool // server: draining. client: takes no new streams.
	sentGoAway    bool
	cancellations cancellations
	settled       chan struct{} // client: closed once peer can be trusted
	warming       bool          // client: settled is still open
	settleErr     error
}

type peerSettings struct {
	initialWindow  int64
	maxStreams     int64
	maxHeaderBytes int64
}

func newConn(sock *socket.Conn, b *budget.Budget, server *Server) *Conn {
	c := &Conn{
		sock:       sock,
		budget:     b,
		server:     server,
		streams:    make(map[uint32]*Stream),
		sendWindow: initialWindow,
		recvWindow: recvWindow{size: connWindow, available: connWindow},
		peer:       peerSettings{initialWindow: initialWindow, maxStreams: maxWindow, maxHeaderBytes: maxWindow},
	}
	c.framer = http2.NewFramer(&c.out, &c.frame)
	c.encoder = newEncoder(&c.out)
	c.decoder = hpack.NewDecoder(headerTableSize, c.block.add)

	var owner budget.Owner
	if !c.shared() {
		owner = budget.OwnerFunc(func() { c.abort(LimitBudget) })
	}
	c.inputHeld.Open(b, owner)
	c.outputHeld.Open(b, owner)
	sock.QueueWrites(c.onDrained)
	return c
}

// shared reports whether the connection carries the streams of many clients, and
// so must outlive the misbehaviour of any one.
func (c *Conn) shared() bool { return c.server == nil || c.server.Shared }

func (c *Conn) greet(settings ...http2.Setting) {
	settings = append(settings, http2.Setting{ID: http2.SettingMaxHeaderListSize, Val: MaxHeaderListSize})
	_ = c.framer.WriteSettings(settings...)
	_ = c.framer.WriteWindowUpdate(0, connWindow-initialWindow)
}

// Run reads the connection until it ends, closes its streams and returns the
// reason. It closes the socket too, unless the reason is ErrHandover.
func (c *Conn) Run() error {
	err := c.readFrames()

	c.mu.Lock()
	c.sayWhy(err)
	c.writeOut()
	if c.closeErr == nil {
		c.closeErr = err
	}
	err = c.closeErr
	for _, s := range c.streams {
		s.close(&c.batch, err)
	}
	c.settle(err)
	c.outputHeld.Set(0)
	c.mu.Unlock()
	c.batch.Flush()
	c.block = headerBlock{}
	c.inputHeld.Set(0)

	c.sock.BlockWrites(closeTimeout)
	switch {
	case errors.Is(err, ErrHandover):
	case c.server == nil:
		_ = c.sock.Close()
	default:
		c.sock.Linger(closeTimeout)
	}
	return err
}

func (c *Conn) sayWhy(err error) {
	code := http2.ErrCodeEnhanceYourCalm
	if fault, ok := errors.AsType[protocolError](err); ok {
		code = fault.code
	} else if _, ok := errors.AsType[Limit](err); !ok {
		return
	}
	var lastPeerID uint32
	if c.server != nil {
		lastPeerID = c.lastID
	}
	_ = c.framer.WriteGoAway(lastPeerID, code, []byte(err.Error()))
}

// Close ends the connection and its streams at once.
func (c *Conn) Close() { c.abort(ErrClosed) }

func (c *Conn) abort(err error) {
	c.mu.Lock()
	c.stop(err)
	c.mu.Unlock()
	_ = c.sock.Close()
}

// stop sends what is buffered, and nothing after it, and wakes the reader.
func (c *Conn) stop(err error) {
	if c.closeErr == nil {
		c.writeOut()
		c.closeErr = err
		_ = c.sock.SetReadDeadline(time.Unix(1, 0))
	}
}
