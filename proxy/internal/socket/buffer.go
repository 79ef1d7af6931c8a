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

func (b *Buffer) Write(p []byte) (int, error) {
	b.Grow(len(p))
	b.Bytes = append(b.Bytes, p...)
	return len(p), nil
}

func (b *Buffer) Free() {
	poison.Fill(b.Bytes)
	switch {
	case b.pooled == nil:
	case cap(*b.pooled) == smallOutput:
		smallOutputs.Put(b.pooled)
	default:
		largeOutputs.Put(b.pooled)
	}
	*b = Buffer{}
}
