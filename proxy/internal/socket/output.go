package socket

import (
	"slices"
	"sync"
)

const (
	smallOutput = 8 << 10
	// FullOutput is where a writer should pause for a flush. The large buffer
	// has room for one more frame, and for what TLS adds to all of it.
	FullOutput  = 128 << 10
	largeOutput = FullOutput + 20<<10
)

var (
	smallOutputs = sync.Pool{New: func() any { return new(make([]byte, 0, smallOutput)) }}
	largeOutputs = sync.Pool{New: func() any { return new(make([]byte, 0, largeOutput)) }}
)

// Buffer is a slice in pooled memory, which it holds only while it is in use.
type Buffer struct {
	Bytes  []byte
	pooled *[]byte
}

// Grow makes room for n more bytes. To append more than that is safe, but slow.
func (b *Buffer) Grow(n int) {
	if cap(b.Bytes)-len(b.Bytes) < n {
		b.grow(n)
	}
}

func (b *Buffer) grow(n int) {
	pool := &smallOutputs
	if need := len(b.Bytes) + n; need > largeOutput {
		b.Bytes = slices.Grow(b.Bytes, n)
		return
	} else if need > smallOutput {
		pool = &largeOutputs
	}
	pooled := pool.Get().(*[]byte)
	moved := append(*pooled, b.Bytes...)
	b.Free()
	b.Bytes, b.pooled = moved, pooled
}

// Write appends p.
func (b *Buffer) Write(p []byte) (int, error) {
	b.Grow(len(p))
	b.Bytes = append(b.Bytes, p...)
	return len(p), nil
}

// Free empties the buffer.
func (b *Buffer) Free() {
	switch {
	case b.pooled == nil:
	case cap(*b.pooled) == smallOutput:
		smallOutputs.Put(b.pooled)
	default:
		largeOutputs.Put(b.pooled)
	}
	*b = Buffer{}
}

// Output collects what a codec has encoded, under the codec's lock. Encryption
// and the system call happen outside that lock, so that other goroutines can
// add to the next write meanwhile.
type Output struct {
	Buffer
	sock    *Conn
	written sync.Cond
	writing bool
}

// Init ties o to its socket, and to the lock under which its methods are called.
func (o *Output) Init(sock *Conn, lock *sync.Mutex) { o.sock, o.written.L = sock, lock }

// Send writes the buffer, unless another goroutine is doing so and will find the
// rest. It ignores a failed write. The reader meets the same failure, but only
// after what came before it, such as an early reply or a GOAWAY.
func (o *Output) Send() {
	if o.writing {
		return
	}
	for len(o.Bytes) > 0 {
		taken := o.Buffer
		o.Buffer, o.writing = Buffer{}, true
		o.written.L.Unlock()
		_, _ = o.sock.Write(taken.Bytes)
		taken.Free()
		o.written.L.Lock()
		o.writing = false
	}
	o.written.Broadcast()
}

// Append adds p to the output. What would outgrow the pooled buffer goes out at
// once, as does a large p, with no copy. That happens under the lock, so this is
// for a connection that carries one stream.
func (o *Output) Append(p []byte) {
	large := len(p) >= BufferSize
	if !o.writing && (large || len(o.Bytes)+len(p) > FullOutput) {
		o.writeOut()
	}
	if large && !o.writing {
		_, _ = o.sock.Write(p)
	} else {
		_, _ = o.Write(p)
	}
}

func (o *Output) writeOut() {
	if len(o.Bytes) > 0 {
		_, _ = o.sock.Write(o.Bytes)
		o.Free()
	}
}

// Finish is Send for a reader that is about to give up the socket.
func (o *Output) Finish() {
	for o.writing {
		o.written.Wait()
	}
	o.Send()
}

// Empty reports whether the kernel has been given everything.
func (o *Output) Empty() bool { return len(o.Bytes) == 0 && !o.writing && o.sock.Backlog() == 0 }
