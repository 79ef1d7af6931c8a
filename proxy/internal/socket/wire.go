package socket

import (
	"errors"
	"io"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
)

// errWouldBlock is temporary, so crypto/tls keeps its state and reads on later.
var errWouldBlock error = syscall.EAGAIN

func wouldBlock(err error) bool { return err == errWouldBlock } //nolint:errorlint // nothing wraps it, and this runs for every read

// wire is the connection below TLS.
type wire struct {
	net.Conn
	raw syscall.RawConn // nil for a connection with no descriptor of its own

	unread  []byte
	polling bool // inside a callback of raw, where Read must use pollFD and not wait
	emptied bool // while polling, a read has taken all that there was
	thrifty bool // and Read may rely on that
	pollFD  uintptr

	corked, ended atomic.Bool
	written       atomic.Int64
	crash         atomic.Pointer[Panic]

	mu         sync.Mutex
	writing    transfer
	gathering  bool
	gathered   Buffer
	moved      func() // set while writes are queued
	backlog    [][]byte
	backlogged atomic.Int64
	draining   sync.WaitGroup
}

// transfer carries a write's arguments to a callback that is bound once, because
// a closure for each write would allocate.
type transfer struct {
	rest []byte
	err  error
	try  func(fd uintptr)
}

func (w *wire) init(conn net.Conn) { w.Conn, w.raw, w.writing.try = conn, rawOf(conn), w.tryWrite }

// rawOf returns nil for a wrapper. One that merely embeds a socket may buffer or
// transform its bytes.
func rawOf(conn net.Conn) (raw syscall.RawConn) {
	switch conn.(type) {
	case *net.TCPConn, *net.UnixConn, driver:
		raw, _ = conn.(syscall.Conn).SyscallConn()
	}
	return raw
}

// control runs f if there is a descriptor and it is open.
func (w *wire) control(f func(fd uintptr)) {
	raw := w.raw
	if wrapper, ok := w.Conn.(syscall.Conn); ok && raw == nil {
		raw, _ = wrapper.SyscallConn()
	}
	if raw != nil {
		_ = raw.Control(f)
	}
}

func (w *wire) Read(p []byte) (int, error) {
	switch {
	case len(w.unread) > 0:
		n := copy(p, w.unread)
		if w.unread = w.unread[n:]; len(w.unread) == 0 {
			w.unread = nil
		}
		return n, nil
	case !w.polling || len(p) == 0:
		return w.Conn.Read(p)
	case w.emptied && w.thrifty:
		return 0, errWouldBlock
	}
	return w.readNow(w.pollFD, p)
}

func (w *wire) readNow(fd uintptr, p []byte) (int, error) {
	n, err := readResult(read(fd, p))
	w.emptied = wouldBlock(err) || err == nil && n < len(p)
	return n, err
}

func readResult(n int, errno syscall.Errno) (int, error) {
	switch {
	case errno == syscall.EAGAIN:
		return 0, errWouldBlock
	case errno != 0:
		return 0, &net.OpError{Op: "read", Net: "socket", Err: errno}
	case n == 0:
		return 0, io.EOF
	default:
		return n, nil
	}
}

// gather makes Write collect, until scatter.
func (w *wire) gather() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.gathering = true
}

func (w *wire) scatter() error {
	w.mu.Lock()
	gathered := w.gathered
	w.gathering, w.gathered = false, Buffer{}
	defer gathered.Free()
	return w.sendAndUnlock(gathered.Bytes)
}

func (w *wire) Write(p []byte) (int, error) {
	w.mu.Lock()
	if w.gathering {
		defer w.mu.Unlock()
		return w.gathered.Write(p)
	}
	if err := w.sendAndUnlock(p); err != nil {
		return 0, err
	}
	return len(p), nil
}

func (w *wire) sendAndUnlock(p []byte) (err error) {
	w.written.Add(int64(len(p)))
	if t := &w.writing; w.raw != nil && w.backlogged.Load() == 0 {
		t.rest, t.err = p, nil
		if err = w.raw.Control(t.try); err == nil {
			err = t.err
		}
		p, t.rest = t.rest, nil
	}
	if err != nil || len(p) == 0 {
		w.mu.Unlock()
		return err
	}
	if w.moved == nil {
		w.mu.Unlock()
		_, err = w.Conn.Write(p)
		return err
	}
	w.enqueue(p)
	w.mu.Unlock()
	return nil
}

func (w *wire) tryWrite(fd uintptr) {
	t := &w.writing
	t.rest, t.err = writeOnce(fd, t.rest, w.corked.Load())
}

// writeOnce returns what the socket had no room for.
func writeOnce(fd uintptr, p []byte, corked bool) (rest []byte, err error) {
	if len(p) == 0 {
		return nil, nil
	}
	switch n, errno := write(fd, p, corked); errno {
	case 0:
		return p[n:], nil
	case syscall.EAGAIN:
		return p, nil
	default:
		return p, &net.OpError{Op: "write", Net: "socket", Err: errno}
	}
}

func (w *wire) enqueue(p []byte) {
	if last := len(w.backlog) - 1; last >= 0 && len(w.backlog[last]) < BufferSize {
		w.backlog[last] = append(w.backlog[last], p...)
	} else {
		w.backlog = append(w.backlog, slices.Clone(p))
	}
	if w.backlogged.Add(int64(len(p))) == int64(len(p)) {
		w.draining.Add(1)
		go w.drain()
	}
}

// drain runs while backlogged is not zero. It drops what it cannot write and
// leaves the reader to report the failure, after what the peer sent before it.
func (w *wire) drain() {
	for more := true; more; {
		w.mu.Lock()
		part := w.backlog[0]
		w.backlog[0], w.backlog = nil, w.backlog[1:]
		w.mu.Unlock()
		if crash := Guard(func() { _, _ = w.Conn.Write(part) }); crash != nil {
			w.crash.Store(crash)
			_ = w.Close()
		}
		w.mu.Lock()
		more = w.backlogged.Add(-int64(len(part))) > 0
		if !more && w.ended.Load() {
			_ = w.sendFIN()
		}
		moved := w.moved
		w.mu.Unlock()
		if !more {
			w.draining.Done()
		}
		if moved != nil {
			moved()
		}
	}
}

func (w *wire) setQueueing(moved func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.moved = moved
}

// closeWrite sends FIN, behind the backlog if there is one.
func (w *wire) closeWrite() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if _, ok := w.Conn.(halfCloser); !ok {
		return errors.ErrUnsupported
	}
	if w.ended.Swap(true) || w.backlogged.Load() > 0 {
		return nil
	}
	return w.sendFIN()
}

type halfCloser interface{ CloseWrite() error }

func (w *wire) sendFIN() error {
	if w.raw != nil {
		return w.raw.Control(shutDown)
	}
	return w.Conn.(halfCloser).CloseWrite()
}
