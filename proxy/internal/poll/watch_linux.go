package poll

import "golang.org/x/sys/unix"

const (
	unusualEvents = unix.EPOLLRDHUP | unix.EPOLLHUP | unix.EPOLLERR | unix.EPOLLPRI
	readEvents    = unix.EPOLLIN | unusualEvents
	writeEvents   = unix.EPOLLOUT | unix.EPOLLHUP | unix.EPOLLERR
)

// watch is a socket as its worker knows it.
type watch struct {
	worker *worker
	fd     int32

	// The rest is under worker.mu.
	queued  bool
	task    Task
	pending Event // for the next turn
}

// join has a worker watch fd, until leave.
func (s *watch) join(fd int, on Worker) error {
	w := &workers()[int(on)%len(workers())]
	s.worker, s.fd = w, int32(fd)
	w.mu.Lock()
	defer w.mu.Unlock()
	if err := w.open(); err != nil {
		return err
	}
	if err := subscribe(w.epollFD, s.fd, readEvents|writeEvents); err != nil {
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
	if s.pending.Closed {
		return false
	}
	if s.pending.Closed = true; w.watches[s.fd] == s { // a listener may have been closed behind our back
		w.watches[s.fd] = nil
	}
	s.enqueue()
	if w.members--; w.members == 0 {
		w.rouse()
	}
	return true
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
	s.enqueue()
}

func (s *watch) Wake() {
	s.worker.mu.Lock()
	defer s.worker.mu.Unlock()
	s.pending.Woken = true
	s.enqueue()
}

func (s *watch) AwaitLeave(in Lane) {
	w, leave := s.worker, make(chan struct{})
	w.mu.Lock()
	w.line[in] = append(w.line[in], leave)
	w.rouse()
	w.mu.Unlock()
	<-leave
}
