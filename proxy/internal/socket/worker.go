package socket

import (
	"net"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// Connections that always have more give way to the network after this much,
	// counting each read as at least readCost bytes.
	turnSize = 256 << 10
	readCost = 8 << 10
	// What a read of this size produces is written at once, while it is in the cache.
	bulkRead = 16 << 10
)

// A read that does not fill the buffer has emptied the socket, so the one after
// it would only return EAGAIN. We skip that on a busy connection. But a FIN or
// RST may have come in the same wake-up as the data, and would not wake us again,
// so a skipped read is made up for after a while.
const (
	busyGap      = 50 * time.Millisecond
	recheckDelay = 250 * time.Millisecond
)

// If to gather a round takes this long, other goroutines have real work to do,
// and for a while we do not wait behind them.
const (
	maxGather = 2 * time.Millisecond
	hurry     = 20 * time.Millisecond
)

// worker is the reader of many connections. Each connection's own goroutine only
// waits for its socket and queues it here, so its stack stays small. The worker
// takes the queue in rounds: it reads every connection, in the order in which
// they became ready, and then writes. So requests that came together share their
// writes, and none is overtaken.
type worker struct {
	mu      sync.Mutex
	work    sync.Cond
	queue   []*Conn
	pumps   int
	alive   bool
	skipped []*Conn

	// These belong to run.
	now        time.Duration
	turn       int
	loneRounds int
	hurryUntil time.Duration
	bell       doorbell
}

// There is a worker for each thread. It runs only while it has a connection.
var (
	workers = sync.OnceValue(func() []worker {
		all := make([]worker, runtime.GOMAXPROCS(0))
		for i := range all {
			all[i].work.L = &all[i].mu
		}
		return all
	})
	assigned atomic.Uint32
)

func nextWorker() *worker {
	all := workers()
	return &all[assigned.Add(1)%uint32(len(all))]
}

// serve waits for c's socket until the worker has ended its pump. It stays inside
// one call of RawConn.Read, because each new call forgets that the socket became readable.
func (w *worker) serve(c *Conn) {
	p := &c.pump
	if p.look == nil {
		p.look = c.look
	}
	p.ended.Add(1)
	w.mu.Lock()
	p.running, p.woken = true, true
	if w.pumps++; !w.alive {
		w.alive = true
		go w.run()
	}
	w.mu.Unlock()

	notice := func(uintptr) bool {
		w.mu.Lock()
		defer w.mu.Unlock()
		p.readable = true
		w.enqueue(c)
		return !p.running
	}
	_ = c.wire.raw.Read(notice)
	notice(0) // if the socket was closed, the worker has yet to find out
	p.ended.Wait()
}

func (w *worker) enqueue(c *Conn) {
	if p := &c.pump; p.running && !p.queued {
		p.queued = true
		if w.queue = append(w.queue, c); len(w.queue) == 1 {
			w.work.Signal()
		}
	}
}

func (w *worker) run() {
	var round []*Conn
	for w.await() {
		if round = w.begin(round); len(round) == 1 {
			w.loneRounds++
		} else {
			w.loneRounds = 0
		}
		for i, c := range round {
			if n := c.take(); n >= bulkRead {
				w.settle(c)
				round[i] = nil
			}
		}
		for _, c := range round {
			if c != nil {
				w.settle(c)
			}
		}
		clear(round)
	}
}

// await reports whether there will be another round.
func (w *worker) await() bool {
	w.mu.Lock()
	rested := false
	for len(w.queue) == 0 && w.pumps > 0 {
		w.work.Wait()
		rested = true
	}
	alive := w.pumps > 0
	w.alive = alive
	w.mu.Unlock()
	switch {
	case !alive: // its successor may be running already
	case rested:
		if w.turn = 0; !w.lone() {
			w.gather()
		}
	case w.turn >= turnSize:
		w.turn = 0
		w.bell.yieldToNetwork() // Go looks for ready sockets only when no goroutine can run
		w.gather()
	}
	return alive
}

// lone reports whether connections have been waking one at a time, so that there
// is nobody to wait for. Every few rounds it has that checked.
func (w *worker) lone() bool {
	const trust = 8
	return w.loneRounds > trust && w.loneRounds%trust != 0
}

// gather lets all the connections that woke together join the queue. One Gosched
// is not enough: now and then the scheduler lets it jump the line, and those left
// behind would be the ones that have waited longest.
func (w *worker) gather() {
	const maxYields = 4
	began := time.Since(epoch)
	for before, i := w.queued(), 0; i < maxYields && began >= w.hurryUntil; i++ {
		runtime.Gosched()
		if now := time.Since(epoch); now-began > maxGather {
			w.hurryUntil = now + hurry
		}
		now := w.queued()
		if now == before {
			return
		}
		before = now
	}
}

func (w *worker) queued() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return len(w.queue)
}

// begin swaps the queue for spare, and returns the connections in it that still run.
func (w *worker) begin(spare []*Conn) []*Conn {
	w.mu.Lock()
	defer w.mu.Unlock()
	round := slices.DeleteFunc(w.queue, func(c *Conn) bool {
		p := &c.pump
		if p.queued = false; p.running {
			p.unconfirmed, p.consumed = p.unconfirmed || p.readable, p.woken
			p.readable, p.woken = false, false
			if p.closed {
				p.err = net.ErrClosed
			}
		}
		return !p.running
	})
	w.queue, w.now = spare[:0], time.Since(epoch)
	slices.Reverse(round) // Go wakes the goroutines of ready sockets last first
	return round
}

// take reads once, has the consumer look if there is anything new, and returns
// how many bytes came.
func (c *Conn) take() (n int) {
	p := &c.pump
	defer c.contain()
	before := len(c.unread)
	// A consumer that is woken first deals with the bytes that it has.
	if p.err == nil && p.unconfirmed && (!p.consumed || len(c.unread) == 0 || p.next == Park) {
		if err := c.wire.raw.Control(p.look); err != nil {
			p.err = err
		}
	}
	n = len(c.unread) - before
	if p.consumed = p.consumed && p.err == nil; p.consumed {
		p.err = p.consumer.Consume()
	}
	return n
}

func (c *Conn) look(fd uintptr) {
	p := &c.pump
	if p.next == Park {
		state := peerState(fd, c.wire.ended.Load())
		p.peer, p.consumed, p.watched = state, p.consumed || state != p.peer, true
		return
	}
	p.watched = false
	switch err := c.readReady(fd); {
	case err == nil:
		p.consumed = true
	case wouldBlock(err):
		p.unconfirmed = false
	case p.consumed: // the consumer was woken, and looks first
		c.readErr = err
	default:
		p.err = err
	}
}

// settle completes c's part in a round, and decides when it next has one.
func (w *worker) settle(c *Conn) {
	p := &c.pump
	if p.consumed && p.err == nil {
		c.settle()
	}
	emptied := c.wire.emptied
	c.wire.emptied = false
	switch {
	case p.err != nil:
		w.end(c)
	case p.next == Park && p.watched, !p.unconfirmed:
	case p.next == Rest && emptied && w.busy(p):
		p.unconfirmed = false
		w.skip(c)
	default:
		w.turn += max(c.wire.lastRead, readCost)
		w.mu.Lock()
		w.enqueue(c)
		w.mu.Unlock()
	}
}

func (c *Conn) settle() {
	defer c.contain()
	c.pump.next, c.pump.err = c.pump.consumer.Dispatch()
}

func (w *worker) busy(p *pump) bool {
	last := p.lastRead
	p.lastRead = w.now
	return last != 0 && w.now-last < busyGap
}

func (w *worker) skip(c *Conn) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if c.pump.skipped {
		return
	}
	c.pump.skipped = true
	if w.skipped = append(w.skipped, c); len(w.skipped) == 1 {
		time.AfterFunc(recheckDelay, w.makeUp)
	}
}

func (w *worker) makeUp() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, c := range w.skipped {
		c.pump.skipped, c.pump.readable = false, true
		w.enqueue(c)
	}
	clear(w.skipped)
	w.skipped = w.skipped[:0]
}

// end hands c back to its own goroutine.
func (w *worker) end(c *Conn) {
	w.mu.Lock()
	c.pump.running = false
	w.pumps--
	w.mu.Unlock()
	c.interruptRead()
	c.pump.ended.Done()
}
