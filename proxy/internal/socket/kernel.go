package socket

import (
	"syscall"
	"time"
)

// Left alone, Linux lets each of a socket's buffers grow to megabytes, and a
// container's memory limit counts them.
const (
	// maxUnsent is where the kernel takes no more from us. Bytes in flight do
	// not count, so a long path is still kept full.
	maxUnsent = 16 << 10
	// SmallBuffer is what a socket receives into at first. Every peer can fill its
	// own at once, faster than we read.
	SmallBuffer = 16 << 10
	// Within this round trip a fixed buffer is as fast as any.
	nearRoundTrip = 250 * time.Microsecond
	// fixedSend bounds the bytes in flight to a far peer while memory is short.
	fixedSend = 128 << 10
	// WideBuffers is what Widen adds. Most nodes cap a receive buffer at 416 KiB.
	WideBuffers = 2 * WideRead
)

// sizes is what SizeBuffers last decided.
type sizes struct {
	known, near, short bool
	asked, receive     int
}

// StartSmall gives SmallBuffer to a socket that has yet to connect, or to those that
// a listener will accept. A window cannot be taken back, so later is too late.
func StartSmall(fd uintptr) {
	if freeBuffers(fd) { // if it stayed fixed, the handshake would rule out a large window
		fixBuffer(fd, syscall.SO_RCVBUF, SmallBuffer)
		freeBuffers(fd)
	}
}

// StaySmall holds until SizeBuffers names a size. It must come before any large read,
// so the second read calls it, and a connection with one short request is spared it.
func (c *Conn) StaySmall() {
	c.in.reads = 2
	c.Control(holdReceive)
}

// SizeBuffers keeps the kernel's buffers as small as the path allows. With a receive
// of zero, that buffer stays as it is. Otherwise a near peer gets that size, and a
// far one what the kernel thinks it needs, unless memory is short. Calls must not overlap.
func (c *Conn) SizeBuffers(receive int, short bool) {
	s := &c.sizes
	if s.known && s.asked == receive && (s.near || s.short == short) {
		return
	}
	c.Control(func(fd uintptr) {
		if peer := c.Remote().Addr(); !s.known {
			limitUnsent(fd, maxUnsent)
			s.near = !peer.IsValid() || peer.IsLoopback() || roundTrip(fd) < nearRoundTrip
		}
		switch fixed := s.near || short; {
		case receive == 0:
			holdReceive(fd) // and nothing else
		case fixed:
			fixReceive(fd, receive)
		case freeBuffers(fd): // or what is fixed now would stay so
			fixReceive(fd, receive)
			freeBuffers(fd)
		}
		if short && !s.near {
			fixBuffer(fd, syscall.SO_SNDBUF, fixedSend)
		}
		s.receive = receiveBuffer(fd)
	})
	s.known, s.asked, s.short = true, receive, short
}

// Widen makes room for wide reads, or takes it back. It follows SizeBuffers, and
// must not overlap it.
func (c *Conn) Widen(wide bool) {
	unsent, receive := WideRead, WideBuffers
	if !wide {
		unsent, receive = maxUnsent, WideRead/2
	}
	c.Control(func(fd uintptr) {
		if limitUnsent(fd, unsent); c.sizes.near {
			fixReceive(fd, receive)
			c.sizes.receive = receiveBuffer(fd)
		}
	})
}

// ReceiveBuffer returns how much the kernel will hold if we stop reading. It
// follows SizeBuffers, and must not overlap it.
func (c *Conn) ReceiveBuffer() int {
	if s := c.sizes; !s.near && !s.short {
		c.Control(func(fd uintptr) { c.sizes.receive = receiveBuffer(fd) })
	}
	return c.sizes.receive
}

// Undelivered returns the bytes that the peer has yet to acknowledge, as far as the
// kernel can say.
func (c *Conn) Undelivered() (n int) {
	c.mu.Lock() // or bytes on their way from the backlog would count twice
	defer c.mu.Unlock()
	c.Control(func(fd uintptr) { n = unacknowledged(fd) })
	return n + c.Backlog()
}

// RoundTrip returns the shortest that the kernel has timed, or zero if it cannot say.
func (c *Conn) RoundTrip() (shortest time.Duration) {
	c.Control(func(fd uintptr) { shortest = roundTrip(fd) })
	return shortest
}
