package link

import (
	"time"

	"github.com/splitproxy/splitproxy/proxy/internal/budget"
	"github.com/splitproxy/splitproxy/proxy/internal/poll"
	"github.com/splitproxy/splitproxy/proxy/internal/socket"
	"github.com/splitproxy/splitproxy/proxy/internal/stream"
)

const (
	// fullBuffer is for a peer that has outgrown socket.SmallBuffer. It is most of
	// what a stalled transfer costs.
	fullBuffer = 128 << 10

	// The kernel is asked again after this long, and half as often each time that
	// nothing has moved.
	firstMeasure = 50 * time.Millisecond
	lastMeasure  = time.Second
)

// charges is what a link holds for a slow peer, in our memory and in the kernel's.
// It is under the link's lock.
type charges struct {
	account      budget.Account
	closed, wide bool
	receive      int // the buffer that it has from Budget.Receiving, if any
	unanswered   int // read since the last write

	unacknowledged int // in the kernel when it was last asked; zero if that was little
	unread         int // what the kernel may collect while the reader is parked
	reported       int // the sum of those two, as budget.Sockets knows it

	unmeasured   int // written since the kernel was last asked
	unsized      int // moved either way since the buffers were last sized
	acknowledged int64
	advanced     time.Duration // by poll.Now
	pause        time.Duration // until the next measure, or zero if none is due
	timer        *time.Timer
}

func (l *Link) openCharges() {
	l.turn.input.Open(l.Budget, l)
	l.charges.account.Open(l.Budget, budget.Queued, (*holder)(l))
	if l.Budget.Sockets.Add(1, 0); l.role == Backend { // whose buffer may be sized before any read
		l.Sock.StaySmall()
	}
}

func (l *Link) closeCharges() {
	c := &l.charges
	l.Narrow()
	l.Budget.Receiving.Free(c.receive)
	l.turn.input.Set(0, 0, false)
	c.account.Set(0)
	if c.timer != nil {
		c.timer.Stop()
	}
	c.closed = true
	l.Budget.Sockets.Add(-1, -c.reported)
}

// noteTraffic spares a short connection the system calls that size its buffers.
func (l *Link) noteTraffic(n int) {
	if l.charges.unsized += n; l.charges.unsized >= budget.Unmeasured {
		l.sizeBuffers()
	}
}

func (l *Link) noteOutput(n int) {
	l.charges.unanswered = 0
	l.charges.unmeasured += n
	l.noteTraffic(n)
}

// noteInput takes a read that nearly fills the small window, or a long run of
// reads, for the start of a large body.
func (l *Link) noteInput(n int) {
	c := &l.charges
	if c.unanswered += n; c.receive == 0 && (n >= socket.SmallBuffer*3/8 || c.unanswered >= socket.SmallBuffer*3/4) {
		l.Enlarge()
	}
	if l.role == Backend { // one that answers has been reading
		c.unmeasured = 0
	}
	l.noteTraffic(n)
}

// Enlarge gives the socket a full receive buffer until it closes, if the budget has
// one left. It is called under the lock.
func (l *Link) Enlarge() {
	if l.Budget.Receiving.Take(fullBuffer) {
		l.charges.receive = fullBuffer
		l.sizeBuffers()
	}
}

func (l *Link) sizeBuffers() {
	l.charges.unsized = 0
	l.Sock.SizeBuffers(l.charges.receive, l.Budget.Tight())
}

// Widen gives the socket buffers that suit a fast transfer, out of the budget's
// allowance for growth, and reports whether it has them. It is called under the lock.
func (l *Link) Widen() bool {
	c := &l.charges
	if !c.wide && !c.closed && l.Budget.Widen(socket.WideBuffers) {
		c.wide = true
		l.Sock.Widen(true)
	}
	return c.wide
}

func (l *Link) Narrow() {
	if l.charges.wide {
		l.charges.wide = false
		l.Budget.Growth.Free(socket.WideBuffers)
		l.Sock.Widen(false)
	}
}

// chargeUnread records whether the peer may fill the receive buffer unread.
func (l *Link) chargeUnread(may bool) {
	c := &l.charges
	switch {
	case may && c.unread == 0:
		l.sizeBuffers()
		c.unread = l.Sock.ReceiveBuffer()
	case !may && c.unread > 0:
		c.unread = 0
	default:
		return
	}
	l.charge()
}

func (l *Link) charge() {
	c := &l.charges
	if c.closed {
		return
	}
	inKernel := c.unacknowledged + c.unread
	if inKernel != c.reported {
		l.Budget.Sockets.Add(0, inKernel-c.reported)
		c.reported = inKernel
	}
	c.account.Set(inKernel + l.Sock.Backlog())
}

// measure asks the kernel what it holds, and reports whether the peer has taken
// any bytes since it was last asked.
func (l *Link) measure() (progress bool) {
	c := &l.charges
	undelivered := l.Sock.Undelivered()
	held, acknowledged := undelivered-l.Sock.Backlog(), l.Sock.Written()-int64(undelivered)
	if progress = acknowledged > c.acknowledged; progress {
		c.acknowledged = acknowledged
		l.Advance()
	}
	if c.unmeasured, c.unacknowledged = 0, held; held < budget.Unmeasured {
		c.unmeasured, c.unacknowledged = held, 0
	} else if c.pause == 0 {
		l.measureAfter(firstMeasure)
	}
	return progress
}

func (l *Link) measureAfter(pause time.Duration) {
	l.charges.pause = pause
	l.charges.timer = time.AfterFunc(pause, func() { l.Act(l.measureAgain) })
}

func (l *Link) measureAgain(b *stream.Batch) {
	c := &l.charges
	if c.closed {
		return
	}
	switch progress := l.CheckKernel(b); {
	case c.unacknowledged == 0:
		c.pause = 0
	case progress:
		l.measureAfter(c.pause)
	default:
		l.measureAfter(min(2*c.pause, lastMeasure))
	}
}

// CheckKernel brings the charges up to date, and tells the codec of any progress.
// It is called under the lock.
func (l *Link) CheckKernel(b *stream.Batch) (progress bool) {
	if progress = l.measure(); progress && l.codec != nil {
		l.codec.OnProgress(b)
	}
	l.charge()
	return progress
}

// Advance records progress, which keeps the link from looking stalled. It is
// called under the lock.
func (l *Link) Advance() {
	l.charges.advanced = poll.Now()
	l.charges.account.Renew()
}

// Advancing reports whether there has been progress of late. It is called under the lock.
func (l *Link) Advancing() bool { return poll.Now()-l.charges.advanced < budget.Stall }

// Evict implements budget.Owner, for bytes that a codec holds.
func (l *Link) Evict() { l.Abort(stream.LimitBudget) }

// holder is a link as the owner of its charges, which may be out of date.
type holder Link

func (h *holder) Moving() (moving bool) {
	l := (*Link)(h)
	l.Act(func(b *stream.Batch) { moving = l.CheckKernel(b) })
	return moving
}

func (h *holder) Evict() {
	l, holds := (*Link)(h), true
	l.Act(func(b *stream.Batch) {
		l.CheckKernel(b)
		holds = l.charges.reported+l.Sock.Backlog() > 0
	})
	if holds {
		l.Evict()
	}
}
