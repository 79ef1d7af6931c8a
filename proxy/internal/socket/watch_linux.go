package socket

import (
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// A read stops short at urgent data, as it does at a close.
	unusualEvents = unix.EPOLLRDHUP | unix.EPOLLHUP | unix.EPOLLERR | unix.EPOLLPRI
	readEvents    = unix.EPOLLIN | unusualEvents
	writeEvents   = unix.EPOLLOUT | unix.EPOLLHUP | unix.EPOLLERR
)

// watch is a socket as its worker knows it. While a pump runs, the worker reads
// the socket. At other times, and for writes, it wakes the goroutine that waits.
type watch struct {
	worker *worker
	fd     int32

	// These belong to the worker.
	eventful    bool // one of unusualEvents has come
	unconfirmed bool // bytes or a close may have come that no read has seen
	asked       bool // the peer's state has been asked since the last read
	due         bool // the consumer has a part in this round
	look        func(fd uintptr)

	// These are under worker.mu.
	conn                  *Conn // set while its pump runs
	in, out               direction
	queued, woken, closed bool
	wantsOut              bool
}

// direction has one waiter at a time.
type direction struct {
	deadline time.Duration // since epoch, or zero for never
	bell     chan struct{} // made by the first who waits
	ready    bool
}

func (d *direction) ring() {
	select {
	case d.bell <- struct{}{}:
	default:
	}
}

// join has a worker watch fd, until leave.
func (s *watch) join(fd int) error {
	w := nextWorker()
	s.worker, s.fd = w, int32(fd)
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.epoll == nil {
		if err := w.open(); err != nil {
			return err
		}
	}
	if missing := fd + 1 - len(w.watches); missing > 0 {
		w.watches = append(w.watches, make([]*watch, missing)...)
	}
	if err := subscribe(w.epollFD, unix.EPOLL_CTL_ADD, s.fd, readEvents); err != nil {
		return err
	}
	w.watches[fd] = s
	w.members++
	return nil
}

// leave comes before the descriptor's close, which takes it out of the epoll. It
// reports whether it is the first.
func (s *watch) leave() bool {
	w := s.worker
	w.mu.Lock()
	defer w.mu.Unlock()
	if s.closed {
		return false
	}
	if s.closed = true; w.watches[s.fd] == s { // a listener may have been closed behind our back
		w.watches[s.fd] = nil
	}
	s.in.ring()
	s.out.ring()
	w.enqueue(s)
	if w.members--; w.members == 0 {
		w.rouse()
	}
	return true
}

func (s *watch) notice(events uint32) {
	s.eventful = s.eventful || events&unusualEvents != 0
	if events&writeEvents != 0 {
		s.out.ready = true
		s.out.ring()
	}
	if events&readEvents == 0 {
		return
	}
	if s.in.ready = true; s.conn != nil {
		s.worker.enqueue(s)
	} else {
		s.in.ring()
	}
}

func (s *watch) drive(c *Conn) {
	w := s.worker
	w.mu.Lock()
	defer w.mu.Unlock()
	if s.closed { // its worker may be gone
		c.pump.err = net.ErrClosed
		go c.finish()
		return
	}
	if s.look == nil {
		s.look = s.lookAt
	}
	s.conn, s.woken, s.in.ready = c, true, true
	w.enqueue(s)
}

func (s *watch) wake() {
	s.worker.mu.Lock()
	defer s.worker.mu.Unlock()
	s.woken = true
	s.worker.enqueue(s)
}

func (s *watch) setDeadline(d *direction, t time.Time) error {
	var deadline time.Duration
	if !t.IsZero() {
		deadline = max(t.Sub(epoch), 1)
	}
	s.worker.mu.Lock()
	defer s.worker.mu.Unlock()
	d.deadline = deadline
	d.ring()
	return nil
}

// retry calls try, and again after each event, until it succeeds or fails, the
// deadline passes or the socket is closed.
func (s *watch) retry(d *direction, try func() (done bool, err error)) error {
	for first := true; ; first = false {
		if err := s.await(d, first); err != nil {
			return err
		}
		if done, err := try(); done || err != nil {
			return err
		}
	}
}

func (s *watch) await(d *direction, ready bool) error {
	w := s.worker
	w.mu.Lock()
	defer w.mu.Unlock()
	for {
		left := d.deadline - time.Since(epoch)
		switch {
		case s.closed:
			return net.ErrClosed
		case d.deadline != 0 && left <= 0:
			return os.ErrDeadlineExceeded
		case ready || d.ready:
			d.ready = false
			return nil
		case d == &s.out && !s.wantsOut: // few sockets ever fill
			if err := subscribe(w.epollFD, unix.EPOLL_CTL_MOD, s.fd, readEvents|writeEvents); err != nil {
				return err
			}
			s.wantsOut = true
		}
		if d.bell == nil {
			d.bell = make(chan struct{}, 1)
		}
		bell, limited := d.bell, d.deadline != 0
		w.mu.Unlock()
		awaitBell(bell, limited, left)
		w.mu.Lock()
	}
}

func awaitBell(bell <-chan struct{}, limited bool, limit time.Duration) {
	if !limited {
		<-bell
		return
	}
	late := time.NewTimer(limit)
	defer late.Stop()
	select {
	case <-bell:
	case <-late.C:
	}
}
