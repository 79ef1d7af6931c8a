package loop

import (
	"errors"
	"io"
	"net/netip"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

type Handler interface {
	// Received returns how many bytes it used. The rest is offered again
	// with the next bytes. data is valid only during the call.
	Received(data []byte) int
	// Closed is called once, however the socket ends.
	Closed(err error)
}

// Socket is a TCP connection whose writes never block.
type Socket struct {
	Handler Handler

	loop    *Loop
	fd      int
	unused  []byte
	output  []byte
	session *session // nil in plaintext
	dirty   bool
	blocked bool
	closed  bool
}

// Dial starts to connect to an IPv4 address. The caller sets the Handler, to
// which a refusal comes as Closed.
func (l *Loop) Dial(address netip.AddrPort) (*Socket, error) {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("socket", err)
	}
	to := &unix.SockaddrInet4{Addr: address.Addr().As4(), Port: int(address.Port())}
	if err := unix.Connect(fd, to); err != nil && !errors.Is(err, unix.EINPROGRESS) {
		_ = unix.Close(fd)
		return nil, os.NewSyscallError("connect", err)
	}
	return l.adopt(fd)
}

func (l *Loop) adopt(fd int) (*Socket, error) {
	s := &Socket{loop: l, fd: fd}
	if err := l.add(fd, s.ready); err != nil {
		return nil, err
	}
	l.sockets[s] = true
	return s, os.NewSyscallError("setsockopt", unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1))
}

// Send queues a copy of data. It is written when the current handler returns.
func (s *Socket) Send(data []byte) {
	if s.session != nil {
		s.session.unsealed = append(s.session.unsealed, data...)
	} else {
		s.output = append(s.output, data...)
	}
	s.schedule()
}

func (s *Socket) schedule() {
	if !s.dirty && !s.blocked {
		s.dirty = true
		s.loop.dirty = append(s.loop.dirty, s)
	}
}

// Close drops the connection and its queued output, and tells the handler why.
func (s *Socket) Close(err error) {
	if s.closed {
		return
	}
	s.closed = true
	s.loop.remove(s.fd)
	delete(s.loop.sockets, s)
	s.session.endHandshake()
	if s.Handler != nil {
		s.Handler.Closed(err)
	}
}

// IsOpen is false for a nil Socket.
func (s *Socket) IsOpen() bool { return s != nil && !s.closed }

func (s *Socket) ready(events uint32) {
	if events&unix.EPOLLOUT != 0 {
		s.write()
	}
	if events&^unix.EPOLLOUT != 0 && !s.closed {
		s.read()
	}
}

func (s *Socket) read() {
	input, kept := s.loop.records, 0
	if s.session == nil {
		input = s.loop.input
		kept = copy(input, s.unused)
	}
	n, errno := transfer(unix.SYS_RECVFROM, s.fd, input[kept:])
	switch {
	case errno == unix.EAGAIN:
	case errno != 0:
		s.Close(errno)
	case n == 0:
		s.Close(io.EOF)
	case s.session != nil:
		s.session.open(input[:n])
	default:
		s.deliver(input[:kept+n])
	}
}

func (s *Socket) deliver(data []byte) {
	if s.unused = append(s.unused[:0], data[s.Handler.Received(data):]...); len(s.unused) == len(s.loop.input) {
		s.Close(io.ErrShortBuffer)
	}
}

func (s *Socket) write() {
	if s.dirty = false; s.session != nil && !s.closed {
		s.session.seal()
	}
	if s.closed || len(s.output) == 0 {
		return
	}
	if n, errno := transfer(unix.SYS_SENDTO, s.fd, s.output); errno == 0 {
		s.output = append(s.output[:0], s.output[n:]...)
	} else if errno != unix.EAGAIN {
		s.Close(errno)
		return
	}
	s.setBlocked(len(s.output) > 0)
}

func (s *Socket) setBlocked(blocked bool) {
	if blocked == s.blocked {
		return
	}
	s.blocked = blocked
	events := uint32(unix.EPOLLIN)
	if blocked {
		events |= unix.EPOLLOUT
	}
	if err := s.loop.watch(unix.EPOLL_CTL_MOD, s.fd, events); err != nil {
		s.Close(err)
	}
}

// transfer is a read or a write. On a socket, recvfrom and sendto spare it the
// checks of the file layer.
func transfer(call uintptr, fd int, data []byte) (int, unix.Errno) {
	n, _, errno := unix.RawSyscall6(call, uintptr(fd), uintptr(unsafe.Pointer(&data[0])), uintptr(len(data)), 0, 0, 0)
	return int(n), errno
}
