package link

import (
	"github.com/splitproxy/splitproxy/proxy/internal/budget"
	"github.com/splitproxy/splitproxy/proxy/internal/panics"
	"github.com/splitproxy/splitproxy/proxy/internal/socket"
	"github.com/splitproxy/splitproxy/proxy/internal/stream"
)

// Everything in this file runs under the lock, unless it takes the lock itself.
// That includes encryption and the system call, neither of which waits.

// Wrote makes sure that what was just added to Out will be sent.
func (l *Link) Wrote(b *stream.Batch) {
	if !l.dirty {
		l.dirty = true
		b.Wrote(l)
	}
}

// PutOff reports whether a write had better wait for a turn of its own, and arranges
// that. When one event goes to thousands of watches, the replies behind it on the
// backend's connection then wait only for it to be read.
func (l *Link) PutOff(b *stream.Batch) bool {
	if !b.Crowded() || l.dirty || l.role != Client || l.Budget.Tight() {
		return false
	}
	l.Sock.WakeLater()
	return true
}

// Append adds p to Out. What would outgrow the pooled buffer goes at once, as does
// a large p, with no copy. So this is for a connection that carries one stream.
func (l *Link) Append(p []byte) {
	large := len(p) >= socket.FullOutput/2
	if large || len(l.Out.Bytes)+len(p) > socket.FullOutput {
		l.send()
	}
	if large {
		l.noteOutput(len(p))
		l.Sock.Write(p)
	} else {
		_, _ = l.Out.Write(p)
	}
}

func (l *Link) Flush(b *stream.Batch) {
	l.Locked(func() {
		l.dirty = false
		l.send()
		l.afterWrite(b)
	})
}

func (l *Link) send() {
	if len(l.Out.Bytes) > 0 {
		l.noteOutput(len(l.Out.Bytes))
		l.Sock.Write(l.Out.Bytes)
		l.Out.Free()
	}
}

// afterWrite finds a failure, which a write leaves with the socket.
func (l *Link) afterWrite(b *stream.Batch) {
	switch err := l.Sock.Err(); {
	case err != nil && l.role == Backend && !panics.Is(err):
		// What it sent before is read first, such as an early reply or a GOAWAY.
		l.Sock.Wake()
	case err != nil:
		l.Stop(err)
	case l.codec != nil:
		l.codec.OnWrite(b)
		l.closeIfRetired()
	}
	if l.charges.unmeasured >= budget.Unmeasured {
		l.measure()
	}
	l.charge()
}

// Drained reports whether the kernel has everything, and has room for more.
func (l *Link) Drained() bool {
	return len(l.Out.Bytes) == 0 && !l.Sock.Blocked() && l.Sock.Err() == nil
}

func (l *Link) onDrain(b *stream.Batch) {
	l.Advance()
	l.afterWrite(b)
}
