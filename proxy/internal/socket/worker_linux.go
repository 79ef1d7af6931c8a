package socket

import (
	"errors"
	"io"
	"net"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// A worker that always has more gives way to other goroutines after this
	// much, counting each round as at least roundCost bytes.
	turnSize  = 256 << 10
	roundCost = 8 << 10
	// What a read of this size produces is written at once, while it is in the cache.
	bulkRead = 16 << 10
	// maxEvents bounds the sockets that join one round.
	maxEvents = 256
)

// worker is the reader of many connections, which so need no goroutine each. It
// has an epoll of its own, and waits for that in the runtime's. It works in
// rounds: it reads every connection, in the order in which they became ready, and
// then writes. So requests that came together share their writes, and none is overtaken.
type worker struct {
	mu      sync.Mutex
	epoll   *os.File // nil while there is nothing to watch
	epollFD int
	watches []*watch // by descriptor
	members int
	queue   []*watch
	asleep  bool

	// These belong to the shift.
	bell doorbell
	pipe pipe
}

// There is a worker for each thread.
var (
	workers  = sync.OnceValue(func() []worker { return make([]worker, runtime.GOMAXPROCS(0)) })
	assigned atomic.Uint32
)

func nextWorker() *worker {
	all := workers()
	return &all[assigned.Add(1)%uint32(len(all))]
}

// open starts the worker's goroutine, which runs until it has no member left.
func (w *worker) open() error {
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return os.NewSyscallError("epoll_create1", err)
	}
	_ = unix.SetNonblock(fd, true) // so that the runtime polls it
	epoll := os.NewFile(uintptr(fd), "epoll")
	if err := epoll.SetReadDeadline(time.Time{}); err != nil { // it does not
		_ = epoll.Close()
		return err
	}
	w.epoll, w.epollFD = epoll, fd
	go w.run(epoll)
	return nil
}

func (w *worker) enqueue(s *watch) {
	if s.conn != nil && !s.queued {
		s.queued = true
		w.queue = append(w.queue, s)
		w.rouse()
	}
}

func (w *worker) rouse() {
	if w.asleep {
		w.asleep = false
		_ = w.epoll.SetReadDeadline(longAgo)
	}
}

// shift is the state of a worker's goroutine.
type shift struct {
	*worker
	events [maxEvents]unix.EpollEvent
	round  []*watch
	turn   int
	over   bool
}

// run stays inside one call of RawConn.Read until it is roused, because each new
// call forgets that the epoll became readable.
func (w *worker) run(epoll *os.File) {
	raw, _ := epoll.SyscallConn()
	s := &shift{worker: w}
	for work := s.work; !s.over; {
		_ = epoll.SetReadDeadline(time.Time{})
		_ = raw.Read(work)
	}
	_ = epoll.Close()
}

// work runs rounds until no connection needs one, and reports whether that is for good.
func (s *shift) work(epoll uintptr) bool {
	for s.turn = 0; ; s.turn += roundCost {
		if s.turn >= turnSize {
			s.turn = 0
			s.bell.yieldToNetwork()
		}
		ready := pollNow(epoll, s.events[:])
		s.begin(s.events[:ready])
		s.play()
		if ready < maxEvents && s.rest() {
			return s.over
		}
	}
}

// begin makes a round of the queue and of the sockets that have events.
func (s *shift) begin(events []unix.EpollEvent) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.asleep = false
	for _, event := range events {
		// An event may be for the descriptor's last owner, which costs a needless read.
		if watch := s.watches[event.Fd]; watch != nil {
			watch.notice(event.Events)
		}
	}
	for _, watch := range s.queue {
		if watch.queued = false; watch.conn == nil {
			continue
		}
		watch.unconfirmed, watch.due = watch.unconfirmed || watch.in.ready, watch.woken
		watch.in.ready, watch.woken = false, false
		if watch.closed {
			watch.conn.pump.err = net.ErrClosed
		}
		s.round = append(s.round, watch)
	}
	clear(s.queue)
	s.queue = s.queue[:0]
}

func (s *shift) play() {
	for i, watch := range s.round {
		if n := watch.take(); n >= bulkRead {
			s.turn += n
			s.settle(watch)
			s.round[i] = nil
		}
	}
	for _, watch := range s.round {
		if watch != nil {
			s.settle(watch)
		}
	}
	clear(s.round)
	s.round = s.round[:0]
}

// rest reports whether the queue is empty.
func (s *shift) rest() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.queue) > 0 {
		return false
	}
	if s.over = s.members == 0; s.over {
		s.epoll, s.watches = nil, nil
		s.pipe.close()
	}
	s.asleep = !s.over
	return true
}

// take reads once, has the consumer look if there is anything new, and returns
// how many bytes came.
func (s *watch) take() (n int) {
	c := s.conn
	p, before := &c.pump, len(c.unread)
	// A consumer that is woken first deals with the bytes that it has.
	if p.err == nil && s.unconfirmed && (!s.due || before == 0 || p.next == Park) {
		if err := c.wire.raw.Control(s.look); err != nil {
			p.err = err
		}
	}
	pipe := &s.worker.pipe
	if n = len(c.unread) - before + pipe.held; s.due {
		c.consume()
	}
	if p.piped = nil; pipe.held > 0 { // or they would go to another connection's peer
		pipe.close()
	}
	return n
}

func (s *watch) lookAt(fd uintptr) {
	c := s.conn
	defer c.contain()
	if p := &c.pump; p.next == Park {
		if s.asked = true; s.eventful {
			state := peerState(fd, c.wire.ended.Load())
			p.peer, s.due = state, s.due || state != p.peer
		}
		return
	}
	s.asked = false
	switch err := s.read(fd); {
	case err == nil:
		// After a read that has emptied the socket, the next would only return
		// EAGAIN, unless a close came with the data.
		s.due, s.unconfirmed = true, !c.wire.emptied || s.eventful
	case wouldBlock(err):
		s.unconfirmed = false
	case s.due: // the consumer was woken, and looks first
		c.readErr = err
	default:
		s.due = true
		c.failRead(err)
	}
}

// read fills a pipe if it may. A splice cannot get past urgent data, and may
// take it for the end.
func (s *watch) read(fd uintptr) error {
	c, pipe := s.conn, &s.worker.pipe
	if p := &c.pump; p.pipeRoom > 0 && len(c.unread) == 0 && c.readErr == nil && !s.eventful && pipe.ready() {
		err := pipe.fill(fd, int(p.pipeRoom))
		if err == nil {
			p.piped, c.wire.emptied = pipe, false
		}
		if !errors.Is(err, io.EOF) {
			return err
		}
	}
	return c.readReady(fd)
}

// settle completes a connection's part in a round, and decides when it next has one.
func (w *worker) settle(s *watch) {
	c := s.conn
	if s.due {
		c.dispatch()
	}
	switch p := &c.pump; {
	case p.err != nil:
		w.mu.Lock()
		s.conn = nil
		w.mu.Unlock()
		if p.next == Leave {
			c.finish()
		} else {
			go c.finish()
		}
	case s.unconfirmed && (p.next != Park || !s.asked):
		w.mu.Lock()
		w.enqueue(s)
		w.mu.Unlock()
	}
}
