package poll

import (
	"encoding/binary"
	"io"
	"net"
	"net/netip"
	"runtime"
	"sync"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// descriptor is a socket that a worker watches, and the runtime does not.
type descriptor struct {
	watch
	remote netip.AddrPort
	// Each use holds the read lock, so that none can meet the descriptor's next owner.
	mu     sync.RWMutex
	closed bool
}

// newDescriptor closes fd if it fails.
func newDescriptor(fd int, remote netip.AddrPort, on Worker) (*descriptor, error) {
	d := &descriptor{remote: remote}
	if err := d.join(fd, on); err != nil {
		_ = unix.Close(fd)
		return nil, err
	}
	return d, nil
}

// Adopt moves a new connection to a worker, if it can. A wrapper stays as it is,
// because it may buffer or transform its bytes.
func Adopt(conn net.Conn, on Worker) Conn {
	var twin *descriptor
	switch conn.(type) {
	case *net.TCPConn, *net.UnixConn:
		ControlOf(conn, func(original uintptr) {
			if fd, err := unix.FcntlInt(original, unix.F_DUPFD_CLOEXEC, 0); err == nil {
				twin, _ = newDescriptor(fd, addressOf(conn.RemoteAddr()), on)
			}
		})
	}
	if twin == nil {
		return Portable(conn)
	}
	_ = conn.Close()
	return twin
}

func (d *descriptor) Control(f func(fd uintptr)) {
	d.mu.RLock()
	defer d.mu.RUnlock()
	if !d.closed {
		f(uintptr(d.fd))
	}
}

func (d *descriptor) Shut(reset bool) {
	if !d.leave() {
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.closed = true; reset {
		_ = unix.SetsockoptLinger(int(d.fd), unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1})
	}
	_, _, _ = syscall.RawSyscall(unix.SYS_CLOSE, uintptr(d.fd), 0, 0)
}

// Receive and Send call as little as they can. After a system call, the processor
// mispredicts each return.

func (d *descriptor) Receive(p []byte) (int, error) {
	d.mu.RLock()
	defer d.mu.RUnlock()
	if d.closed {
		return 0, net.ErrClosed
	}
	switch n, _, errno := transfer(unix.SYS_RECVFROM, uintptr(d.fd), uintptr(unsafe.Pointer(&p[0])), uintptr(len(p)), 0, 0, 0); {
	case errno == syscall.EAGAIN:
		return 0, ErrWouldBlock
	case errno != 0:
		return 0, &net.OpError{Op: "read", Net: "socket", Err: errno}
	case n == 0:
		return 0, io.EOF
	default:
		return int(n), nil
	}
}

func (d *descriptor) Send(p []byte, corked bool) (int, error) {
	d.mu.RLock()
	defer d.mu.RUnlock()
	if d.closed {
		return 0, net.ErrClosed
	}
	flags := uintptr(unix.MSG_NOSIGNAL)
	if corked {
		flags |= unix.MSG_MORE
	}
	n, _, errno := transfer(unix.SYS_SENDTO, uintptr(d.fd), uintptr(unsafe.Pointer(&p[0])), uintptr(len(p)), flags, 0, 0)
	if runtime.KeepAlive(p); errno != 0 && errno != syscall.EAGAIN {
		return 0, &net.OpError{Op: "write", Net: "socket", Err: errno}
	}
	if int(n) < len(p) {
		d.attend()
	}
	return max(int(n), 0), nil
}

func (d *descriptor) Full() (full bool) {
	if d.Control(func(fd uintptr) { full = pollOne(fd, unix.POLLOUT) == 0 }); full {
		d.attend()
	}
	return full
}

func (d *descriptor) Quiet() (quiet bool) {
	d.Control(func(fd uintptr) { quiet = pollOne(fd, unix.POLLIN) == 0 })
	return quiet
}

func (d *descriptor) Peer() PeerState {
	state := PeerReset
	d.Control(func(fd uintptr) { state = peerState(fd) })
	return state
}

func (d *descriptor) Local() (at netip.AddrPort) {
	d.Control(func(fd uintptr) { _, at, _ = withAddress(unix.SYS_GETSOCKNAME, fd, 0) })
	return at
}

// SendFIN fails only on a connection that is gone, which its reader will find.
func (d *descriptor) SendFIN() {
	d.Control(func(fd uintptr) { _, _, _ = syscall.RawSyscall(unix.SYS_SHUTDOWN, fd, unix.SHUT_WR, 0) })
}

func (d *descriptor) Remote() netip.AddrPort { return d.remote }
func (d *descriptor) Worker() (Worker, bool) { return d.worker.name, true }
func (*descriptor) HalfCloses() bool         { return true }

// The sockets never block, so these calls need not tell the scheduler that they
// might. Telling it wakes the runtime's monitor thread after every idle spell,
// which at low rates costs more than the relaying itself.

// transfer is for recvfrom and sendto, with memory from the heap. Tests make it fail.
var transfer = syscall.RawSyscall6

func pollOne(fd uintptr, events int16) int16 {
	var now unix.Timespec
	poll := unix.PollFd{Fd: int32(fd), Events: events}
	_, _, _ = syscall.RawSyscall6(unix.SYS_PPOLL, uintptr(unsafe.Pointer(&poll)), 1, uintptr(unsafe.Pointer(&now)), 0, 0, 0)
	return poll.Revents
}

// peerState cannot tell a reset from two FINs once a read or a write has taken its error.
func peerState(fd uintptr) PeerState {
	switch events := pollOne(fd, unix.POLLRDHUP); {
	case events&unix.POLLERR != 0:
		return PeerReset
	case events != 0:
		return PeerEnded
	}
	return PeerOpen
}

// withAddress makes a call that yields an address: accept4 or getsockname.
func withAddress(call, fd, flags uintptr) (int, netip.AddrPort, syscall.Errno) {
	var raw unix.RawSockaddrInet6
	size := uint32(unsafe.Sizeof(raw))
	result, _, errno := syscall.RawSyscall6(call, fd, uintptr(unsafe.Pointer(&raw)), uintptr(unsafe.Pointer(&size)), flags, 0, 0)
	var ip netip.Addr
	switch raw.Family {
	case unix.AF_INET:
		ip = netip.AddrFrom4((*unix.RawSockaddrInet4)(unsafe.Pointer(&raw)).Addr)
	case unix.AF_INET6:
		ip = netip.AddrFrom16(raw.Addr).Unmap()
	}
	return int(result), netip.AddrPortFrom(ip, binary.BigEndian.Uint16((*[2]byte)(unsafe.Pointer(&raw.Port))[:])), errno
}
