// Package stream is the vocabulary between the codecs and the relay: one
// request and its response, in no particular wire format.
//
// No method here waits. What a peer will not take yet is queued, and its sender
// is held back until [Stream.Release] returns the credit.
//
// A handler is never called under a connection's lock, nor from inside a method
// of Stream. So it may hold a lock of its own while it calls them, and no
// goroutine ever holds the locks of two connections.
//
// Heads, fields and bytes are only lent, in both directions: they lie in buffers
// that are reused once the call returns. Whoever keeps one, or any string in
// one, copies it first.
package stream

// Stream is one end of a request. Its methods do nothing once it has closed.
type Stream interface {
	// WriteHead sends a response's head, after any number of interim ones.
	WriteHead(b *Batch, head *Head, end bool)
	// WriteData sends as much of p as it can and queues a copy of the rest.
	WriteData(b *Batch, p []byte, end bool)
	// WriteTrailers ends the body, behind its data.
	WriteTrailers(b *Batch, trailers Fields)
	// Release lets the peer send n more bytes, because as many have left our memory.
	Release(b *Batch, n int)
	// KeepAlive passes on a sign of life from the other side, which has no bytes to show.
	KeepAlive(b *Batch)
	// HangUp tells a backend that its client has closed its sending side.
	HangUp(b *Batch)
	// Reset abandons the stream, in a way that no peer can take for its end.
	Reset(b *Batch, why Reason)
}

// Accepted is a stream that a client has opened.
type Accepted interface {
	Stream
	// Handle sets the handler. It comes before any other method.
	Handle(Handler)
}

// Rester is an accepted stream that can carry a call, whose client may rest between
// messages without having stalled.
type Rester interface{ Rest(resting bool) }

// Handler receives what happens on a stream, and may change the heads and
// fields that it is lent. OnSent, OnFault and OnClose may come from any
// goroutine, so OnClose can overtake data that was already being delivered.
// A backend's stream, or its decorator, names itself in each call, because a request may have several.
type Handler interface {
	// OnHead delivers a response's head, interim or final.
	OnHead(b *Batch, s Stream, head *Head, end bool)
	// OnData delivers bytes, which hold back the peer until they are released.
	OnData(b *Batch, s Stream, p []byte, end bool)
	// OnTrailers ends the body.
	OnTrailers(b *Batch, s Stream, trailers Fields)
	// OnSent reports that n bytes given to WriteData have left the stream. The
	// last bytes of a body may go unreported. Zero is a sign of life.
	OnSent(b *Batch, s Stream, n int)
	// OnHangUp reports a client that has closed its sending side after a whole
	// request. It may have left, or it may be waiting.
	OnHangUp(b *Batch, s Stream)
	// OnFault reports that an accepted stream cannot go on, although it can
	// still carry an answer that says why.
	OnFault(b *Batch, s Stream, err error)
	// OnClose is called once. The error is nil if the response was complete.
	OnClose(b *Batch, s Stream, err error)
}

// Request is the start of an accepted stream.
type Request struct {
	Head *Head
	End  bool
	// Err, if set, is why the request must be refused. Head then holds what
	// could be read, which serves only to choose the form of the refusal.
	Err error
}

// Accept starts a request, under the same terms as a Handler's methods.
type Accept func(b *Batch, s Accepted, r Request)

// Opener starts requests at a backend.
type Opener interface {
	// Open sends a request's head. It fails with ErrNoRoom if it would have to wait.
	Open(b *Batch, head *Head, end bool, handler Handler) (Stream, error)
}

// Pool is an Opener that can make room.
type Pool interface {
	Opener
	// Wait queues w, without blocking. Its methods are called from another
	// goroutine, possibly just after leave.
	Wait(w Waiter) (leave func(), err error)
}

// Waiter is a request that found no room. Its methods must neither wait nor panic.
type Waiter interface {
	// Offer reports whether the request has finished waiting.
	Offer(Opener) bool
	Fail(error)
	// Retrying reports whether the request has been sent before. It is only for Wait to call.
	Retrying() bool
}
