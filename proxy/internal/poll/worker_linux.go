package poll

import (
	"cmp"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// A worker that always has more gives way to other goroutines after this
	// much, counting each round as at least roundCost bytes.
	yieldAfter = 256 << 10
	roundCost  = 8 << 10
	// What a read of this size produces is written at once, while it is in the cache.
	bulkRead = 16 << 10
	// maxEvents bounds the sockets that join one round.
	maxEvents = 256
	// A round has this many turns that were put off, or as many as it has of others.
	minLater = 16
	// After a round that is longer than this, handshakes get the rest of its time, up to maxSlice.
	shortRound = time.Millisecond
	maxSlice   = 10 * time.Millisecond
)

// worker is the reader of many connections, which so need no goroutine each. It
// has an epoll of its own, and waits for that in the runtime's. It works in
// rounds: it reads every connection, in the order in which they became ready, and
// then writes. So requests that came together share their writes.
//
// Go looks for ready sockets only when no goroutine can run, or every 10 ms. After a
// burst of hellos, that is behind a second of signatures. So handshakes wait in a
// line. After each round one has leave to go on, and more after a long one.
// Leave is not a lock, so a handshake that stalls holds up no other.
type worker struct {
	name       Worker
	roundBegan atomic.Int64 // by Now, and zero between rounds

	mu              sync.Mutex
	epoll           *os.File
	epollFD, bellFD int32    // to raise the second causes a round
	watches         []*watch // by descriptor
	members         int
	queue, later    []*watch
	line            [laneCount][]chan struct{}
	leaveUnused     bool // nobody was in line after the last round
	running, asleep bool

	// These belong to the goroutine.
	events   [maxEvents]unix.EpollEvent
	round    []turn
	sliceEnd time.Duration
}

// turn is one connection's part in a round.
type turn struct {
	watch      *watch
	task       Task // nil once settled
	event      Event
	subscribed bool
}

// There is a worker for each thread.
var workers = sync.OnceValue(func() []worker {
	all := make([]worker, runtime.GOMAXPROCS(0))
	for i := range all {
		all[i].name = Worker(i)
	}
	return all
})

// Stuck returns for how long the slowest worker has been in its present round.
func Stuck() (longest time.Duration) {
	for i := range workers() {
		if began := workers()[i].roundBegan.Load(); began != 0 {
			longest = max(longest, Now()-time.Duration(began))
		}
	}
	return longest
}

// open makes the worker's descriptors, which last as long as the process.
func (w *worker) open() error {
	if w.epoll != nil {
		return nil
	}
	fd, epollErr := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	bell, bellErr := unix.Eventfd(0, unix.EFD_NONBLOCK|unix.EFD_CLOEXEC)
	_ = unix.SetNonblock(fd, true) // so that the runtime polls it
	epoll := os.NewFile(uintptr(fd), "epoll")
	err := cmp.Or(epollErr, bellErr, subscribe(int32(fd), int32(bell), unix.EPOLLIN), epoll.SetReadDeadline(time.Time{}))
	if err != nil {
		_, _ = epoll.Close(), unix.Close(bell)
		return os.NewSyscallError("epoll", err)
	}
	w.epoll, w.epollFD, w.bellFD = epoll, int32(fd), int32(bell)
	return nil
}

// rouse makes sure of another round. The goroutine runs while the worker has members.
func (w *worker) rouse() {
	if !w.running {
		w.running = true
		raw, _ := w.epoll.SyscallConn()
		go func() { _ = raw.Read(w.work) }()
	} else if w.asleep {
		w.asleep = false
		raise(w.bellFD)
	}
}

// work runs rounds. When it returns false, the runtime runs every other goroutine
// that can run, polls its sockets, and calls it again once the epoll has an event.
func (w *worker) work(epoll uintptr) (over bool) {
	if w.sliceEnd != 0 && Now() < w.sliceEnd && w.giveLeave() {
		return false
	}
	w.sliceEnd = 0
	for spent := 0; spent < yieldAfter; spent += roundCost {
		ready, began := pollNow(epoll, w.events[:]), Now()
		w.roundBegan.Store(int64(began))
		w.begin(w.events[:ready], began)
		spent += w.play()
		w.roundBegan.Store(0)
		if w.giveLeave() {
			w.sliceEnd = Now() + min(Now()-began-shortRound, maxSlice)
			return false
		}
		if resting, over := w.rest(ready < maxEvents); resting {
			return over
		}
	}
	raise(w.bellFD)
	return false
}

// begin makes a round of the queue and of the sockets that have events.
func (w *worker) begin(events []unix.EpollEvent, now time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.asleep = false
	for _, event := range events {
		// An event may be for the descriptor's last owner, which costs a needless read.
		if int(event.Fd) < len(w.watches) && w.watches[event.Fd] != nil {
			w.watches[event.Fd].notice(event.Events)
		}
	}
	due := w.later[:min(len(w.later), max(len(w.queue), minLater))]
	for _, s := range due {
		s.putOff, s.pending.Woken = false, true
		s.enqueue()
	}
	clear(due)
	w.later = w.later[len(due):]
	for _, s := range w.queue {
		if s.queued = false; s.task != nil {
			s.pending.Time = now
			w.round = append(w.round, turn{s, s.task, s.pending, s.subscribed})
			s.pending = Event{Unusual: s.pending.Unusual, Closed: s.pending.Closed}
		}
	}
	clear(w.queue)
	w.queue = w.queue[:0]
}

// play returns the bytes of the round's large reads.
func (w *worker) play() (bulk int) {
	for i := range w.round {
		t := &w.round[i]
		if n := t.task.Take(t.event); n >= bulkRead {
			bulk += n
			w.settle(t)
		}
	}
	for i := range w.round {
		if t := &w.round[i]; t.task != nil {
			w.settle(t)
		}
	}
	clear(w.round)
	w.round = w.round[:0]
	return bulk
}

func (w *worker) settle(t *turn) {
	again := t.task.Settle()
	if t.task = nil; !again && t.subscribed {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if t.watch.relaxed == nil {
		t.watch.subscribe()
	}
	if again {
		t.watch.enqueue()
	}
}

// joinLine returns nil if there is no need to wait.
func (w *worker) joinLine(in Lane) (leave chan struct{}) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.leaveUnused {
		leave = make(chan struct{})
		w.line[in] = append(w.line[in], leave)
		w.rouse()
	}
	w.leaveUnused = false
	return leave
}

// giveLeave reports whether a handshake was waiting. If so, the caller must yield to it.
func (w *worker) giveLeave() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	for lane, waiting := range w.line {
		if len(waiting) > 0 {
			close(waiting[0])
			w.line[lane] = waiting[1:]
			raise(w.bellFD)
			return true
		}
	}
	w.leaveUnused = true
	return false
}

// rest reports whether no more work is known, and whether that is for good.
func (w *worker) rest(sawAll bool) (resting, over bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.asleep = sawAll && w.leaveUnused && len(w.queue)+len(w.later) == 0
	w.running = !w.asleep || w.members > 0
	return w.asleep, !w.running
}

// pollNow cannot be interrupted, as it does not wait.
func pollNow(epoll uintptr, events []unix.EpollEvent) int {
	n, _, _ := syscall.RawSyscall6(unix.SYS_EPOLL_PWAIT, epoll, uintptr(unsafe.Pointer(&events[0])), uintptr(len(events)), 0, 0, 0)
	return max(int(n), 0)
}

func raise(eventFD int32) {
	one := uint64(1)
	_, _, _ = syscall.RawSyscall(unix.SYS_WRITE, uintptr(eventFD), uintptr(unsafe.Pointer(&one)), unsafe.Sizeof(one))
}
