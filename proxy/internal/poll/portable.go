package poll

import (
	"cmp"
	"errors"
	"io"
	"net"
	"net/netip"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/splitproxy/splitproxy/proxy/internal/panics"
)

const (
	portableBuffer = 32 << 10
	// unreadCheck is how often a connection whose input waits is told to look at its peer.
	unreadCheck = 250 * time.Millisecond
)

// portable is any net.Conn, on any system. One goroutine reads ahead, another
// writes, and whichever brings an event runs the turn.
type portable struct {
	conn  net.Conn
	taken chan struct{} // in may have been emptied

	mu               sync.Mutex
	task             Task
	pending          Event
	due, running     bool
	reading, writing bool
	in               []byte
	written          int // and not yet reported by Send
	inErr, outErr    error
}

func Portable(conn net.Conn) Conn { return &portable{conn: conn, taken: make(chan struct{}, 1)} }

// raise records an event, and runs turns unless another goroutine does.
func (p *portable) raise(note func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	note()
	if p.due = true; p.running {
		return
	}
	for p.running = true; p.due && p.task != nil; {
		task, event := p.task, p.pending
		p.due, p.pending, event.Time = false, Event{Unusual: p.inErr != nil, Closed: event.Closed}, Now()
		p.mu.Unlock()
		task.Take(event)
		again := task.Settle()
		p.mu.Lock()
		p.due = p.due || again
	}
	p.running = false
}

func (p *portable) Drive(task Task) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.task, p.pending.Woken, p.pending.Readable = task, true, true; p.reading {
		p.Wake()
	} else {
		p.reading = true
		go p.readAhead()
	}
}

func (p *portable) Wake() { go p.raise(func() { p.pending.Woken = true }) }

func (p *portable) readAhead() {
	buffer := make([]byte, portableBuffer)
	p.raise(func() {})
	for err := error(nil); err == nil; {
		var n int
		n, err = guarded(p.conn.Read, buffer)
		p.raise(func() {
			p.in, p.inErr = buffer[:n], cmp.Or(p.inErr, err)
			p.pending.Readable, p.pending.Unusual = true, p.inErr != nil
		})
		for p.awaitsTask() {
			select {
			case <-p.taken:
			case <-time.After(unreadCheck):
				p.raise(func() { p.pending.Readable, p.pending.Unusual = true, true })
			}
		}
	}
}

func guarded(transfer func([]byte) (int, error), p []byte) (n int, err error) {
	defer panics.Catch(func(crash error) { err = crash })
	return transfer(p)
}

// awaitsTask reports whether input waits, or has ended in a FIN that a reset may follow.
func (p *portable) awaitsTask() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return (len(p.in) > 0 || errors.Is(p.inErr, io.EOF)) && !p.pending.Closed
}

func (p *portable) Receive(into []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	n := copy(into, p.in)
	p.in = p.in[n:]
	switch Signal(p.taken); {
	case n > 0:
		return n, nil
	case p.inErr != nil && p.outErr != nil && !errors.Is(p.outErr, syscall.EPIPE): // a write has taken the reset
		return 0, p.outErr
	case p.inErr != nil:
		return 0, p.inErr
	}
	return 0, ErrWouldBlock
}

// Send counts bytes as taken only once they are written, so no close can overtake them.
func (p *portable) Send(b []byte, _ bool) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	n := p.written
	if p.written = 0; n == 0 && p.outErr == nil && !p.writing {
		p.writing = true
		go p.write(slices.Clone(b))
	}
	return n, p.outErr
}

func (p *portable) write(b []byte) {
	n, err := guarded(p.conn.Write, b)
	p.raise(func() { p.writing, p.written, p.outErr, p.pending.Writable = false, n, err, true })
}

func (p *portable) Quiet() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.in) == 0 && p.inErr == nil
}

func (p *portable) Peer() (state PeerState) {
	p.Control(func(fd uintptr) { state = peerState(fd) })
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case errors.Is(p.inErr, io.EOF):
		return max(state, PeerEnded)
	case p.inErr != nil:
		return PeerReset
	}
	return state
}

func (p *portable) Control(f func(fd uintptr)) { ControlOf(p.conn, f) }

// ControlOf is Conn.Control for any connection or listener. f must take no bytes, because a wrapper
// may buffer or transform them.
func ControlOf(conn io.Closer, f func(fd uintptr)) {
	if wrapper, ok := conn.(syscall.Conn); ok {
		if raw, err := wrapper.SyscallConn(); err == nil {
			_ = raw.Control(f)
		}
	}
}

type halfCloser interface{ CloseWrite() error }

func (p *portable) HalfCloses() bool {
	_, ok := p.conn.(halfCloser)
	return ok
}

func (p *portable) SendFIN() { _ = p.conn.(halfCloser).CloseWrite() }

func (p *portable) Shut(reset bool) {
	if tcp, ok := p.conn.(interface{ SetLinger(int) error }); ok && reset {
		_ = tcp.SetLinger(0)
	}
	p.mu.Lock()
	p.pending.Closed, p.inErr = true, net.ErrClosed
	p.mu.Unlock()
	_ = p.conn.Close()
	Signal(p.taken)
	p.Wake()
}

func (p *portable) Remote() netip.AddrPort { return addressOf(p.conn.RemoteAddr()) }
func (p *portable) Local() netip.AddrPort  { return addressOf(p.conn.LocalAddr()) }
func (p *portable) WakeLater()             { p.Wake() }
func (*portable) Relax()                   {}
func (*portable) Full() bool               { return false }
func (*portable) AwaitLeave(Lane)          {}
func (*portable) Worker() (Worker, bool)   { return 0, false }

// portablePort accepts on the caller's goroutine.
type portablePort struct{ net.Listener }

func (p *portablePort) Accept(admit func(Conn)) error {
	for accepted := 0; ; accepted++ {
		conn, err := p.Listener.Accept()
		if err != nil {
			return err
		}
		admit(Adopt(conn, workerFor(accepted)))
	}
}

func (p *portablePort) CloseAfter(time.Duration) { _ = p.Close() }
func (*portablePort) Refuse(bool) error          { return nil }

// Signal leaves a token in a channel that has room for one.
func Signal(waiter chan<- struct{}) {
	select {
	case waiter <- struct{}{}:
	default:
	}
}
