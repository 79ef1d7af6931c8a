package poll

import (
	"time"

	"golang.org/x/sys/unix"
)

const (
	unusualEvents = unix.EPOLLRDHUP | unix.EPOLLHUP | unix.EPOLLERR | unix.EPOLLPRI
	readEvents    = unix.EPOLLIN | unusualEvents
	writeEvents   = unix.EPOLLOUT | unix.EPOLLHUP | unix.EPOLLERR
)

// relaxedFor is long enough for most replies, and too short for anyone to mind.
const relaxedFor = 10 * time.Millisecond

// watch is a socket as its worker knows it.
type watch struct {
	worker *worker
	fd     int32

	// The rest is under worker.mu.
	queued, putOff, subscribed, left bool
	relaxed                          *time.Timer
	task                             Task
	pending                          Event // for the next turn
}

// join gives fd to a worker, until leave. Its events begin after its first turn.
func (s *watch) join(fd int, on Worker) error {
	w := &workers()[int(on)%len(workers())]
	s.worker, s.fd = w, int32(fd)
	w.mu.Lock()
	defer w.mu.Unlock()
	if err := w.open(); err != nil {
		return err
	}
	if missing := fd + 1 - len(w.watches); missing > 0 {
		w.watches = append(w.watches, make([]*watch, missing)...)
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
	if s.left {
		return false
	}
	if s.left, s.pending.Closed = true, true; w.watches[s.fd] == s { // a listener may have been closed behind our back
		w.watches[s.fd] = nil
	}
	if s.relaxed != nil {
		s.relaxed.Stop()
	}
	s.enqueue()
	if w.members--; w.members == 0 {
		w.rouse()
	}
	return true
}

func (s *watch) Relax() {
	s.worker.mu.Lock()
	defer s.worker.mu.Unlock()
	if !s.subscribed && s.relaxed == nil {
		s.relaxed = time.AfterFunc(relaxedFor, s.attend)
	}
}

// attend ends Relax.
func (s *watch) attend() {
	s.worker.mu.Lock()
	defer s.worker.mu.Unlock()
	s.subscribe()
}

// subscribe misses nothing, because the epoll begins with what is ready. If it fails,
// the task is told of a close.
func (s *watch) subscribe() {
	if s.subscribed || s.pending.Closed {
		return
	}
	if s.subscribed = true; subscribe(s.worker.epollFD, s.fd, readEvents|writeEvents) != nil {
		s.pending.Closed = true
		s.enqueue()
	}
}

func (s *watch) notice(events uint32) {
	e := &s.pending
	e.Readable = e.Readable || events&readEvents != 0
	e.Writable = e.Writable || events&writeEvents != 0
	e.Unusual = e.Unusual || events&unusualEvents != 0
	s.enqueue()
}

func (s *watch) enqueue() {
	if s.task != nil && !s.queued {
		s.queued = true
		s.worker.queue = append(s.worker.queue, s)
		s.worker.rouse()
	}
}

func (s *watch) Drive(task Task) {
	s.worker.mu.Lock()
	defer s.worker.mu.Unlock()
	s.task, s.pending.Woken, s.pending.Readable = task, true, true
	if s.enqueue(); task != nil && s.relaxed != nil {
		s.subscribe()
	}
}

func (s *watch) Wake() {
	s.worker.mu.Lock()
	defer s.worker.mu.Unlock()
	s.pending.Woken = true
	s.enqueue()
}

func (s *watch) WakeLater() {
	s.worker.mu.Lock()
	defer s.worker.mu.Unlock()
	if !s.putOff {
		s.putOff, s.worker.later = true, append(s.worker.later, s)
		s.worker.rouse()
	}
}

func (s *watch) AwaitLeave(in Lane) {
	if leave := s.worker.joinLine(in); leave != nil {
		<-leave
	}
}

func subscribe(epoll, fd int32, events uint32) error {
	return unix.EpollCtl(int(epoll), unix.EPOLL_CTL_ADD, int(fd), &unix.EpollEvent{Events: events | unix.EPOLLET, Fd: fd})
}
