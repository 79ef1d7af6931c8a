package h1

import (
	"errors"
	"sync"
	"time"

	"github.com/splitproxy/splitproxy/proxy/internal/budget"
	"github.com/splitproxy/splitproxy/proxy/internal/socket"
	"github.com/splitproxy/splitproxy/proxy/internal/stream"
)

// closeTimeout is how long a closing connection waits for its backlog to leave.
const closeTimeout = time.Second

// Conn is an HTTP/1 connection. NewServer and NewClient make one, and Start has it read.
type Conn struct {
	sock   *socket.Conn
	server *Server // nil in the client role
	moved  func()
	growth *budget.Slots

	// These belong to the reader.
	batch     stream.Batch
	block     block
	body      body
	reading   *Stream // whose body is being read
	inputHeld budget.Input
	wide      bool // reads are widened, out of growth
	blanks    int  // bytes of empty lines before this head
	awaiting  bool // a client that expects 100 Continue has yet to send its body

	mu         sync.Mutex
	out        socket.Output
	dirty      bool // some Batch will flush out
	current    *Stream
	parked     bool
	begun      bool // some of a head has arrived
	eof        bool
	away       bool // the socket is not ours: Finish has run
	retiring   bool
	used       bool // it has carried a request
	closeErr   error
	outputHeld budget.Account
}

func newConn(sock *socket.Conn, b *budget.Budget, server *Server) *Conn {
	c := &Conn{sock: sock, server: server, growth: b.Growth}
	c.out.Init(sock, &c.mu)
	c.moved = c.onMoved
	c.inputHeld.Open(b, c)
	c.outputHeld.Open(b, budget.Queued, c)
	return c
}

// Start has the connection read until it ends. Then its stream and its socket are
// closed, and then is told the reason. After stream.ErrHandover the connection is
// only suspended, and Start may be called again.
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
		c.stop(err)
		err = c.closeErr
	}
	s := c.current
	if s != nil && c.server == nil {
		err = c.explain(s, err)
	}
	c.out.Finish()
	c.away, c.block, c.reading = true, block{}, nil
	c.inputHeld.Set(0, 0, false)
	c.widen(false)
	c.outputHeld.Set(0)
	complete := s != nil && s.complete()
	c.mu.Unlock()
	if handover {
		c.batch.Flush()
		return err
	}
	c.end(s, complete, err)
	return err
}

// end closes the stream, if one is still open, and then the socket.
func (c *Conn) end(s *Stream, complete bool, err error) {
	// Only our reply can tell whether a client that sent FIN was still there.
	if complete && c.server != nil && c.eof {
		if _ = c.sock.CloseWrite(); c.sock.AwaitDelivery(closeTimeout) {
			err = nil
		}
	}
	if s != nil {
		c.mu.Lock()
		s.close(&c.batch, err)
		c.mu.Unlock()
	}
	c.batch.Flush()
	if c.server == nil {
		_ = c.sock.Close()
	} else {
		c.hangUp()
	}
}

// Close ends the connection and its stream at once.
func (c *Conn) Close() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.stop(stream.ErrClosed)
	return c.sock.Close()
}

// Evict implements budget.Owner.
func (c *Conn) Evict() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.stop(stream.LimitBudget)
	c.sock.Abort()
}

// stop has the reader end the connection.
func (c *Conn) stop(err error) {
	if c.closeErr == nil {
		c.closeErr = err
		c.sock.Wake()
	}
}

func (c *Conn) unpark() {
	if c.parked {
		c.parked = false
		c.sock.Wake()
	}
}

// wrote makes sure that what was just added to c.out will be sent.
func (c *Conn) wrote(b *stream.Batch) {
	if !c.dirty {
		c.dirty = true
		b.Wrote(c)
	}
}

// Flush implements stream.Flusher.
func (c *Conn) Flush(b *stream.Batch) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.dirty = false
	c.out.Send()
	c.afterWrite(b, false)
}

// onMoved follows each part of the socket's backlog.
func (c *Conn) onMoved() {
	var b stream.Batch
	c.mu.Lock()
	c.afterWrite(&b, true)
	c.mu.Unlock()
	b.Flush()
}

func (c *Conn) afterWrite(b *stream.Batch, progress bool) {
	if c.away {
		return
	}
	s := c.current
	if progress {
		c.outputHeld.Advance(c.outputSize())
	} else {
		c.outputHeld.Set(c.outputSize())
	}
	if s == nil {
		return
	}
	s.silent = 0
	if c.out.Empty() {
		s.onFlushed(b)
	}
}

func (c *Conn) outputSize() int {
	if s := c.current; s != nil && s.offer != nil {
		return c.sock.Backlog() + s.offer.early.Size()
	}
	return c.sock.Backlog()
}
