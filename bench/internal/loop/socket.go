package loop

import (
	"errors"
	"io"
	"net/netip"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Handler is the protocol on a socket.
type Handler interface {
	// Received returns how many bytes it used. The rest is offered again
	// with the next bytes. data is valid only during the call.
	Received(data []byte) int
	// Drained says that all queued output has been written.
	Drained()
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
	written int // of output
	dirty   bool
	blocked bool
	closed  bool
}

// Dial starts to connect to an IPv4 address. The caller sets the Handler, to
// which a refusal comes as Closed.
func (l *Loop) Dial(address netip.AddrPort) (*Socket, error) {
	fd, err := tcpSocket()
	if err != nil {
		return nil, err
	}
	if err := unix.Connect(fd, sockaddr(address)); err != nil && !errors.Is(err, unix.EINPROGRESS) {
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
	return s, os.NewSyscallError("setsockopt", unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1))
}

// Send queues a copy of data. It is written when the current handler returns.
func (s *Socket) Send(data []byte) {
	s.output = append(s.output, data...)
	if !s.dirty && !s.blocked {
		s.dirty = true
		s.loop.dirty = append(s.loop.dirty, s)
	}
}

// Queued returns the number of bytes that are not yet written.
func (s *Socket) Queued() int { return len(s.output) - s.written }

// Close drops the connection and its queued output, and tells the handler why.
func (s *Socket) Close(err error) {
	if s.closed {
		return
	}
	s.closed = true
	s.loop.remove(s.fd)
	if s.Handler != nil {
		s.Handler.Closed(err)
	}
}

// IsClosed reports whether the socket has ended.
func (s *Socket) IsClosed() bool { return s.closed }

func (s *Socket) ready(events uint32) {
	if events&unix.EPOLLOUT != 0 {
		s.write()
	}
	if events&^unix.EPOLLOUT != 0 && !s.closed {
		s.read()
	}
}

func (s *Socket) read() {
	input := s.loop.input
	kept := copy(input, s.unused)
	if kept == len(input) {
		s.Close(io.ErrShortBuffer)
		return
	}
	n, errno := transfer(unix.SYS_READ, s.fd, input[kept:])
	switch {
	case errno == unix.EAGAIN:
	case errno != 0:
		s.Close(errno)
	case n == 0:
		s.Close(io.EOF)
	default:
		data := input[:kept+n]
		s.unused = append(s.unused[:0], data[s.Handler.Received(data):]...)
	}
}

func (s *Socket) write() {
	s.dirty = false
	if s.closed || s.Queued() == 0 {
		return
	}
	n, errno := transfer(unix.SYS_WRITE, s.fd, s.output[s.written:])
	if errno == 0 {
		s.written += n
	} else if errno != unix.EAGAIN {
		s.Close(errno)
		return
	}
	s.setBlocked(s.Queued() > 0)
	if s.written >= s.Queued() {
		s.output, s.written = append(s.output[:0], s.output[s.written:]...), 0
	}
	if !s.blocked && !s.closed {
		s.Handler.Drained()
	}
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

func transfer(call uintptr, fd int, data []byte) (int, unix.Errno) {
	n, _, errno := unix.RawSyscall(call, uintptr(fd), uintptr(unsafe.Pointer(&data[0])), uintptr(len(data)))
	return int(n), errno
}

func tcpSocket() (int, error) {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	return fd, os.NewSyscallError("socket", err)
}

func sockaddr(address netip.AddrPort) unix.Sockaddr {
	return &unix.SockaddrInet4{Addr: address.Addr().As4(), Port: int(address.Port())}
}
