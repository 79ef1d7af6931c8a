package h2

import (
	"bytes"
	"errors"
	"sync"
	"sync/atomic"

	"golang.org/x/net/http2"

	"github.com/splitproxy/splitproxy/proxy/internal/budget"
	"github.com/splitproxy/splitproxy/proxy/internal/socket"
	"github.com/splitproxy/splitproxy/proxy/internal/stream"
)

const frameHeaderSize = 9

// Conn is an HTTP/2 connection. NewServer and NewClient make one, and Start has it read.
type Conn struct {
	sock   *socket.Conn
	budget *budget.Budget
	server *Server // nil in the client role
	room   func()  // called under mu when there may be room for another stream
	moved  func()

	// These belong to the reader.
	batch       stream.Batch
	frame       bytes.Reader
	block       headerBlock
	decoder     decoder
	gotSettings bool
	inputHeld   budget.Input

	stopped atomic.Bool // closeErr is set

	mu         sync.Mutex
	framer     *http2.Framer // its read half belongs to the reader
	encoder    encoder
	out        socket.Output
	dirty      bool // some Batch will flush out
	away       bool // the socket is not ours: Finish has run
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
		decoder:    decoder{limit: headerTableSize},
		recvWindow: recvWindow{size: connWindow, available: connWindow},
		peer:       peerSettings{initialWindow: initialWindow, maxStreams: maxWindow, maxHeaderBytes: maxWindow},
	}
	c.out.Init(sock, &c.mu)
	c.framer = http2.NewFramer(&c.out, &c.frame)
	c.room, c.moved = func() {}, c.onMoved
	if c.shared() {
		c.inputHeld.Open(b, nil)
		c.outputHeld.Open(b, budget.Fixed, nil)
	} else {
		evict := budget.OwnerFunc(func() { c.abort(stream.LimitBudget) })
		c.inputHeld.Open(b, evict)
		c.outputHeld.Open(b, budget.Queued, evict)
	}
	sock.QueueWrites(c.moved)
	return c
}

// shared reports whether the connection carries the streams of many clients, and
// so must outlive the misbehaviour of any one.
func (c *Conn) shared() bool { return c.server == nil || c.server.Shared }

func (c *Conn) greet(settings ...http2.Setting) {
	settings = append(settings, http2.Setting{ID: http2.SettingMaxHeaderListSize, Val: stream.MaxHeadSize})
	_ = c.framer.WriteSettings(settings...)
	_ = c.framer.WriteWindowUpdate(0, connWindow-initialWindow)
}

// Start has the connection read until it ends. Then its streams and its socket are
// closed, and then is told the reason. After stream.ErrHandover the connection is
// only suspended: it writes nothing until Start is called again, and carries on
// where it was.
func (c *Conn) Start(then func(error)) {
	c.mu.Lock()
	c.away = false
	c.mu.Unlock()
	c.sock.QueueWrites(c.moved)
	c.sock.Pump(c, then)
}

// Finish implements socket.Consumer.
func (c *Conn) Finish(err error) error {
	c.mu.Lock()
	handover := c.closeErr == nil && errors.Is(err, stream.ErrHandover)
	if !handover {
		c.sayWhy(err)
		c.stop(err)
		err = c.closeErr
		c.settle(err)
	}
	for _, s := range c.streams { // at a handover, only those that await the client's end
		c.lastReset = max(c.lastReset, s.id)
		s.close(&c.batch, err)
	}
	c.out.Finish()
	c.away = true
	c.outputHeld.Set(0)
	c.mu.Unlock()
	c.batch.Flush()
	c.block = headerBlock{}
	c.inputHeld.Set(0, 0, false)
	if handover {
		return err
	}

	c.sock.BlockWrites(closeTimeout)
	if c.server == nil {
		_ = c.sock.Close()
	} else {
		c.sock.Linger(closeTimeout)
	}
	return err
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

// Close ends the connection and its streams at once.
func (c *Conn) Close() { c.abort(stream.ErrClosed) }

func (c *Conn) abort(err error) {
	c.mu.Lock()
	c.stop(err)
	c.mu.Unlock()
	_ = c.sock.Close()
}

// stop has the reader end the connection.
func (c *Conn) stop(err error) {
	if c.closeErr == nil {
		c.closeErr = err
		c.stopped.Store(true)
		c.sock.Wake()
	}
}
