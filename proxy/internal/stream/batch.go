package stream

import "github.com/splitproxy/splitproxy/proxy/internal/panics"

// Batch collects the consequences of one goroutine's writes: handlers to call
// and connections to flush. So one system call carries all that one read brought
// in. Whoever writes to a connection first flushes it for all who follow, so a
// goroutine must call Flush before it waits for anything, and must hold no lock
// that a handler takes. The zero value is ready to use.
type Batch struct {
	events []event
	dirty  []Flusher
}

type Flusher interface{ Flush(*Batch) }

type event struct {
	handler Handler
	stream  Stream
	err     error
	sent    int32
	closed  bool
}

func (b *Batch) Sent(h Handler, s Stream, n int) { b.add(event{handler: h, stream: s, sent: int32(n)}) }

func (b *Batch) Fault(h Handler, s Stream, err error) { b.add(event{handler: h, stream: s, err: err}) }

func (b *Batch) Closed(h Handler, s Stream, err error) {
	b.add(event{handler: h, stream: s, err: err, closed: true})
}

func (b *Batch) add(e event) {
	if e.handler != nil {
		b.events = append(b.events, e)
	}
}

func (b *Batch) Wrote(conn Flusher) { b.dirty = append(b.dirty, conn) }

// Crowded reports whether one read has fanned out to many connections.
func (b *Batch) Crowded() bool { return len(b.dirty) >= 16 }

// Deliver calls the handlers, which may add events as it goes.
func (b *Batch) Deliver() {
	for i := 0; i < len(b.events); i++ {
		e := b.events[i]
		b.events[i] = event{} // so that a panic cannot deliver it twice
		switch {
		case e.handler == nil:
		case e.closed:
			e.handler.OnClose(b, e.stream, e.err)
		case e.err != nil:
			e.handler.OnFault(b, e.stream, e.err)
		default:
			e.handler.OnSent(b, e.stream, int(e.sent))
		}
	}
	b.events = b.events[:0]
}

// Flush calls the handlers and writes to the sockets. It does not wait.
func (b *Batch) Flush() {
	for b.Deliver(); len(b.dirty) > 0; b.Deliver() {
		for i := 0; i < len(b.dirty); i++ {
			b.dirty[i].Flush(b)
		}
		clear(b.dirty)
		b.dirty = b.dirty[:0]
	}
}

// Run calls f and then Flush. It empties the batch even if either panics, because
// connections wait for that, and tells crashed of each panic.
func (b *Batch) Run(f func(*Batch), crashed func(*Batch, error)) {
	for crash := panics.Guard(func() { f(b); b.Flush() }); crash != nil; crash = panics.Guard(b.Flush) {
		crashed(b, crash)
	}
}
