package socket

import (
	"net"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// closing is the bit of descriptor.users that bars new ones.
const closing = 1 << 30

// descriptor is a net.Conn that a worker watches, and the runtime does not.
type descriptor struct {
	watch
	remote net.Addr
	// The last user closes the descriptor, so that none can meet its next owner.
	users atomic.Int32
}

// newDescriptor closes fd if it fails.
func newDescriptor(fd int, remote net.Addr) (*descriptor, error) {
	d := &descriptor{remote: remote}
	if err := d.join(fd); err != nil {
		closeFD(int32(fd))
		return nil, err
	}
	return d, nil
}

// Adopt moves a new connection to a worker, if it can. The result takes the place of conn.
func Adopt(conn net.Conn) net.Conn {
	raw := rawOf(conn)
	if raw == nil {
		return conn
	}
	var twin *descriptor
	_ = raw.Control(func(original uintptr) {
		if fd, err := unix.FcntlInt(original, unix.F_DUPFD_CLOEXEC, 0); err == nil {
			twin, _ = newDescriptor(fd, conn.RemoteAddr())
		}
	})
	if twin == nil {
		return conn
	}
	_ = conn.Close()
	return twin
}

func (d *descriptor) hold() bool {
	for {
		users := d.users.Load()
		if users&closing != 0 {
			return false
		}
		if d.users.CompareAndSwap(users, users+1) {
			return true
		}
	}
}

func (d *descriptor) release() {
	if d.users.Add(-1) == closing {
		closeFD(d.fd)
	}
}

func (d *descriptor) Close() error {
	if !d.leave() {
		return net.ErrClosed
	}
	d.users.Add(closing + 1)
	d.release()
	return nil
}

func (d *descriptor) Read(p []byte) (n int, err error) {
	if len(p) == 0 {
		return 0, nil
	}
	waitErr := (*rawDescriptor)(d).Read(func(fd uintptr) bool {
		n, err = readResult(read(fd, p))
		return !wouldBlock(err)
	})
	if waitErr != nil {
		return 0, waitErr
	}
	return n, err
}

func (d *descriptor) Write(p []byte) (int, error) {
	rest := p
	var err error
	waitErr := (*rawDescriptor)(d).Write(func(fd uintptr) bool {
		for before := -1; err == nil && len(rest) != before; {
			before = len(rest)
			rest, err = writeOnce(fd, rest, false)
		}
		return err != nil || len(rest) == 0
	})
	if waitErr != nil {
		err = waitErr
	}
	return len(p) - len(rest), err
}

func (d *descriptor) CloseWrite() error { return (*rawDescriptor)(d).Control(shutDown) }

func (d *descriptor) SetLinger(seconds int) error {
	return (*rawDescriptor)(d).Control(func(fd uintptr) {
		_ = unix.SetsockoptLinger(int(fd), unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1, Linger: int32(seconds)})
	})
}

func (d *descriptor) LocalAddr() net.Addr {
	var local unix.RawSockaddrInet6
	_ = (*rawDescriptor)(d).Control(func(fd uintptr) { localAddress(fd, &local) })
	return tcpAddress(&local)
}

func (d *descriptor) RemoteAddr() net.Addr               { return d.remote }
func (d *descriptor) SetReadDeadline(t time.Time) error  { return d.setDeadline(&d.in, t) }
func (d *descriptor) SetWriteDeadline(t time.Time) error { return d.setDeadline(&d.out, t) }

func (d *descriptor) SetDeadline(t time.Time) error {
	_ = d.SetReadDeadline(t)
	return d.SetWriteDeadline(t)
}

func (d *descriptor) SyscallConn() (syscall.RawConn, error) { return (*rawDescriptor)(d), nil }

// rawDescriptor is a descriptor as a syscall.RawConn.
type rawDescriptor descriptor

func (r *rawDescriptor) Control(f func(fd uintptr)) error {
	d := (*descriptor)(r)
	if !d.hold() {
		return net.ErrClosed
	}
	defer d.release()
	f(uintptr(d.fd))
	return nil
}

func (r *rawDescriptor) Read(f func(fd uintptr) bool) error  { return r.until(&r.in, f) }
func (r *rawDescriptor) Write(f func(fd uintptr) bool) error { return r.until(&r.out, f) }

func (r *rawDescriptor) until(d *direction, f func(fd uintptr) bool) error {
	return r.retry(d, func() (done bool, err error) {
		err = r.Control(func(fd uintptr) { done = f(fd) })
		return done, err
	})
}
