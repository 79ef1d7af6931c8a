// Package poll gives connections whose calls never wait, and decides when their
// code runs, and on which goroutine. It knows nothing of what the bytes mean.
//
// On Linux there is a worker for each thread: one goroutine with an epoll of its
// own, which gives turns to many connections. Anywhere else, and for a connection
// that hides its descriptor, goroutines stand in for the kernel and the worker.
// Whatever runs a connection's turns is called its reader.
package poll

import (
	"net"
	"net/netip"
	"syscall"
	"time"
)

// Conn is a connection that has turns. Any goroutine may call any method.
type Conn interface {
	// Receive returns ErrWouldBlock if nothing has come. After that, or after a
	// short read, the next bytes cause a turn.
	Receive(p []byte) (int, error)
	// Send takes what it has room for. The rest must be offered again, in a turn that
	// is Writable. If corked, a partial packet waits for what follows.
	Send(p []byte, corked bool) (int, error)
	// Full reports whether Send has no room. If so, a Writable turn follows.
	Full() bool
	// Quiet reports whether the peer has neither sent nor closed.
	Quiet() bool
	Peer() PeerState
	// Control runs f if there is a descriptor and it is open.
	Control(f func(fd uintptr))
	// Addresses are invalid for anything but TCP.
	Remote() netip.AddrPort
	Local() netip.AddrPort

	// Drive gives the turns to a task, or with nil to none. The first is woken and readable.
	Drive(Task)
	Wake()
	// WakeLater is Wake for work that requests may overtake.
	WakeLater()
	// Relax, in the first turn, says that what the peer does next may go unnoticed for a
	// few milliseconds. A connection that ends by then never joins an epoll.
	Relax()
	// AwaitLeave waits until work that keeps the thread for long may begin.
	AwaitLeave(Lane)
	// Worker returns the worker that reads the connection, if one does.
	Worker() (Worker, bool)

	HalfCloses() bool
	SendFIN()
	// Shut closes the connection, with RST if told to, and causes a turn.
	Shut(reset bool)
}

// ErrWouldBlock is temporary, so crypto/tls keeps its state and reads on later.
var ErrWouldBlock error = syscall.EAGAIN

// WouldBlock reports whether err only means that nothing has arrived.
func WouldBlock(err error) bool { return err == ErrWouldBlock } //nolint:errorlint // nothing wraps it, and this runs for every read

// PeerState is what can be learnt of a peer without reading.
type PeerState uint8

const (
	PeerOpen  PeerState = iota
	PeerEnded           // it may have left bytes that we have yet to read
	PeerReset
)

// Task is the code that a connection's turns run. Other connections share its
// goroutine, so it may neither wait nor panic.
type Task interface {
	// Take begins a turn: it reads, and returns how many bytes came.
	Take(Event) int
	// Settle ends the turn: it writes. Other turns may have begun in between. It
	// reports whether it wants another, behind theirs.
	Settle() (again bool)
}

// Event says why a turn is due.
type Event struct {
	Time time.Duration // by Now
	// Readable means that bytes or a close may have come.
	Readable, Writable bool
	// Unusual means that a close, an error or urgent data may have come. A read
	// stops short at each.
	Unusual bool
	Woken   bool
	// Closed means that our own side has closed the socket.
	Closed bool
}

// Lane orders the TLS handshakes that wait for leave to compute. Finishing comes
// before starting, or a burst that is too large for its time limit would finish nothing.
type Lane uint8

const (
	UnderWay   Lane = iota
	NewBackend      // a request is waiting for it
	NewClient
	laneCount
)

type Worker uint16

// workerFor gives each worker several connections in a row. It has backend
// connections of its own, which a few clients should share.
func workerFor(accepted int) Worker { return Worker(accepted / 16) }

// Port is a listener.
type Port interface {
	// Accept passes each new connection to admit, which must not wait, until it
	// fails. It may then be called again.
	Accept(admit func(Conn)) error
	// Refuse makes the kernel refuse connections or, with false, queue them again.
	// It keeps the port. Only a worker's listener can.
	Refuse(bool) error
	// CloseAfter is Close, once connections that the kernel keeps for their first
	// bytes have had this long to send them.
	CloseAfter(time.Duration)
	Close() error
}

var epoch = time.Now()

// Now returns the time since the process began, which needs only the monotonic
// clock. It is never zero.
func Now() time.Duration { return time.Since(epoch) + 1 }

func addressOf(at net.Addr) netip.AddrPort {
	tcp, _ := at.(*net.TCPAddr)
	return netip.AddrPortFrom(tcp.AddrPort().Addr().Unmap().WithZone(""), tcp.AddrPort().Port())
}
