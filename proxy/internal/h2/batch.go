package h2

// Handler receives what happens on a stream. Its methods must not wait, and
// must not keep the slices that they are given. OnHeaders and OnData come from
// the connection's reader. The others may come from any goroutine, so OnClose
// can overtake a frame that was already being delivered.
type Handler interface {
	// OnHeaders delivers a response's headers, or trailers.
	OnHeaders(b *Batch, s *Stream, fields Fields, end bool)
	// OnData delivers bytes, which count against the peer's window until
	// they are released.
	OnData(b *Batch, s *Stream, p []byte, end bool)
	// OnSent reports that n bytes given to WriteData have left the stream. It is
	// not called for the frame that ends the stream.
	OnSent(b *Batch, s *Stream, n int)
	// OnClose is called once. The error is nil if the response was complete.
	OnClose(b *Batch, s *Stream, err error)
}

// Batch collects the consequences of one goroutine's writes: handlers to call
// and connections to flush. Whoever writes to a connection first flushes it for
// all who follow, so a goroutine must call Flush before it waits for anything,
// and must hold no lock that a handler takes. The zero value is ready to use.
type Batch struct {
	events []event
	dirty  []*Conn
}

type event struct {
	stream *Stream
	sent   int // zero for a close
	err    error
}

func (b *Batch) notify(e event) {
	if e.stream.handler != nil {
		b.events = append(b.events, e)
	}
}

// deliver calls the handlers, which may add events as it goes.
func (b *Batch) deliver() {
	for i := 0; i < len(b.events); i++ {
		if e := b.events[i]; e.sent > 0 {
			e.stream.handler.OnSent(b, e.stream, e.sent)
		} else {
			e.stream.handler.OnClose(b, e.stream, e.err)
		}
	}
	b.events = recycle(b.events)
}

// Flush calls the handlers and writes to the sockets. It does not wait.
func (b *Batch) Flush() {
	b.deliver()
	for _, c := range b.dirty {
		c.flush()
	}
	b.dirty = recycle(b.dirty)
}

// recycle empties a scratch slice, and drops it if a burst has made it too
// large for every idle connection to keep.
func recycle[T event | *Conn | Field | knownField](s []T) []T {
	if cap(s) > 128 {
		return nil
	}
	clear(s)
	return s[:0]
}
