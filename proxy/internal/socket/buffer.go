package socket

import (
	"slices"
	"sync"

	"github.com/splitproxy/splitproxy/proxy/internal/poison"
)

const (
	smallOutput = 8 << 10
	// FullOutput is where a writer should pause for a flush. The large buffer
	// has room for one more frame, and for what TLS adds to all of it.
	FullOutput  = 64 << 10
	largeOutput = FullOutput + 18<<10 + tlsOverhead
	tlsOverhead = 2 << 10

	// BufferSize is the most that a read takes, or for a fast body WideRead. Reads of that
	// size make a copy nearly as fast as splice.
	BufferSize = 64 << 10
	WideRead   = 512 << 10
	// recordBufferSize has room for two records, so that crypto/tls never outgrows it.
	recordBufferSize = 36 << 10
)

var (
	smallOutputs, largeOutputs = poolOf(smallOutput), poolOf(largeOutput)
	inputs, wideInputs         = poolOf(BufferSize), poolOf(WideRead)
	recordBuffers              = poolOf(recordBufferSize)
)

type pooled struct {
	bytes []byte
	home  *sync.Pool
}

func poolOf(size int) *sync.Pool {
	pool := new(sync.Pool)
	pool.New = func() any { return &pooled{make([]byte, size), pool} }
	return pool
}

func borrow(from *sync.Pool) *pooled { return from.Get().(*pooled) }

// free takes the part that may still hold bytes of a peer's.
func (p *pooled) free(used []byte) {
	if poison.Fill(used); p != nil {
		p.home.Put(p)
	}
}

// Buffer is a slice in pooled memory, which it holds only while it is in use.
type Buffer struct {
	Bytes  []byte
	pooled *pooled
}

// Grow makes room for n more bytes. To append more than that is safe, but slow.
func (b *Buffer) Grow(n int) {
	if cap(b.Bytes)-len(b.Bytes) < n {
		b.grow(n)
	}
}

func (b *Buffer) grow(n int) {
	pool := smallOutputs
	if need := len(b.Bytes) + n; need > largeOutput {
		b.Bytes = slices.Grow(b.Bytes, n)
		return
	} else if need > smallOutput {
		pool = largeOutputs
	}
	pooled := borrow(pool)
	moved := append(pooled.bytes[:0], b.Bytes...)
	b.Free()
	b.Bytes, b.pooled = moved, pooled
}

func (b *Buffer) Write(p []byte) (int, error) {
	b.Grow(len(p))
	b.Bytes = append(b.Bytes, p...)
	return len(p), nil
}

func (b *Buffer) Free() {
	b.pooled.free(b.Bytes)
	*b = Buffer{}
}
