package socket

import (
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
)

// A reader that never has to wait gives way after this much, counting each
// read as at least readCost bytes.
const (
	turnSize = 256 << 10
	readCost = 8 << 10
)

// errWouldBlock is temporary, so crypto/tls keeps its state and reads on later.
var errWouldBlock error = syscall.EAGAIN

// wire is the connection below TLS.
type wire struct {
	net.Conn
	raw syscall.RawConn // nil for a connection with no descriptor of its own

	unread  []byte
	polling bool // inside raw.Read, where Read must use pollFD and not wait
	pollFD  uintptr
	turn    int
	reading transfer
	writing transfer

	mu         sync.Mutex
	drained    func() // set while writes are queued
	backlog    net.Buffers
	backlogged atomic.Int64
	draining   sync.WaitGroup
}

// transfer carries a call's arguments to a callback that is bound once, because
// a closure for each read or write would allocate.
type transfer struct {
	p    []byte
	n    int
	err  error
	wait bool
	try  func(fd uintptr) bool
}

func (t *transfer) run(io func(func(uintptr) bool) error, p []byte) (int, error) {
	t.p, t.n, t.err = p, 0, nil
	err := io(t.try)
	t.p = nil
	if err != nil {
		return t.n, err
	}
	return t.n, t.err
}

func (w *wire) init(conn net.Conn) {
	w.Conn = conn
	// A wrapper that merely embeds a socket may buffer or transform its bytes.
	switch conn.(type) {
	case *net.TCPConn, *net.UnixConn:
		w.raw, _ = conn.(syscall.Conn).SyscallConn()
	}
	w.reading.try, w.writing.try = w.tryRead, w.tryWrite
}

func (w *wire) Read(p []byte) (int, error) {
	switch {
	case len(w.unread) > 0:
		n := copy(p, w.unread)
		if w.unread = w.unread[n:]; len(w.unread) == 0 {
			w.unread = nil
		}
		return n, nil
	case w.raw == nil || len(p) == 0:
		return w.Conn.Read(p)
	case w.polling:
		return w.readNow(w.pollFD, p)
	}
	w.takeTurns()
	return w.reading.run(w.raw.Read, p)
}

func (w *wire) tryRead(fd uintptr) bool {
	t := &w.reading
	t.n, t.err = w.readNow(fd, t.p)
	return !errors.Is(t.err, errWouldBlock)
}

func (w *wire) readNow(fd uintptr, p []byte) (int, error) {
	n, errno := read(fd, p)
	switch {
	case errno == syscall.EAGAIN:
		w.turn = 0
		return 0, errWouldBlock
	case errno != 0:
		return 0, &net.OpError{Op: "read", Net: "socket", Err: errno}
	case n == 0:
		return 0, io.EOF
	}
	w.turn += max(n, readCost)
	return n, nil
}

// takeTurns keeps a connection that always has bytes ready from starving the
// rest: Go looks for other ready sockets only when no goroutine can run.
func (w *wire) takeTurns() {
	if w.turn >= turnSize {
		w.turn = 0
		yieldToNetwork()
	}
}

func (w *wire) Write(p []byte) (int, error) {
	w.mu.Lock()
	if w.drained == nil {
		w.mu.Unlock()
		if w.raw == nil {
			return w.Conn.Write(p)
		}
		w.writing.wait = true
		return w.writing.run(w.raw.Write, p)
	}
	defer w.mu.Unlock()

	rest := p
	if w.raw != nil && w.backlogged.Load() == 0 {
		w.writing.wait = false
		n, err := w.writing.run(w.raw.Write, p)
		if err != nil || n == len(p) {
			return n, err
		}
		rest = p[n:]
	}
	if last := len(w.backlog) - 1; last >= 0 && len(w.backlog[last]) < BufferSize {
		w.backlog[last] = append(w.backlog[last], rest...)
	} else {
		w.backlog = append(w.backlog, append([]byte(nil), rest...))
	}
	if w.backlogged.Add(int64(len(rest))) == int64(len(rest)) && len(rest) > 0 {
		w.draining.Add(1)
		go w.drain(w.drained)
	}
	return len(p), nil
}

func (w *wire) tryWrite(fd uintptr) bool {
	t := &w.writing
	for t.n < len(t.p) {
		n, errno := write(fd, t.p[t.n:])
		if errno == syscall.EAGAIN {
			return !t.wait
		}
		if errno != 0 {
			t.err = &net.OpError{Op: "write", Net: "socket", Err: errno}
			break
		}
		t.n += n
	}
	return true
}

// drain runs while backlogged is not zero. It drops what it cannot write and
// leaves the reader to report the failure, after what the peer sent before it.
func (w *wire) drain(drained func()) {
	w.mu.Lock()
	for len(w.backlog) > 0 {
		backlog, size := w.backlog, w.backlogged.Load()
		w.backlog = nil
		w.mu.Unlock()
		_, _ = backlog.WriteTo(w.Conn)
		w.mu.Lock()
		w.backlogged.Add(-size)
	}
	w.mu.Unlock()
	w.draining.Done()
	drained()
}

func (w *wire) setQueueing(drained func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.drained = drained
}

func (w *wire) closeWrite() error {
	if conn, ok := w.Conn.(interface{ CloseWrite() error }); ok {
		return conn.CloseWrite()
	}
	return errors.ErrUnsupported
}
