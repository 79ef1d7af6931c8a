package budget

import (
	"iter"
	"math/bits"
	"sync"

	"github.com/splitproxy/splitproxy/proxy/internal/poison"
)

// Chunks run from 256 bytes to 16 KiB, one frame, in powers of two.
const (
	minChunkBits = 8
	maxChunkBits = 14
	MinChunk     = 1 << minChunkBits
)

var chunkPools [maxChunkBits + 1]sync.Pool

type chunk struct {
	data []byte
	read int
	next *chunk
}

func newChunk(want int) *chunk {
	class := min(max(bits.Len(uint(want-1)), minChunkBits), maxChunkBits)
	if c, ok := chunkPools[class].Get().(*chunk); ok {
		return c
	}
	return &chunk{data: make([]byte, 0, 1<<class)}
}

// Queue is a first-in, first-out buffer in pooled memory. It holds nothing
// while empty, and knows its true footprint, which is what an Account wants.
type Queue struct {
	head, tail   *chunk
	length, size int
}

func (q *Queue) Len() int { return q.length }

// Size returns the memory that the queue occupies.
func (q *Queue) Size() int { return q.size }

func (q *Queue) Append(p []byte) {
	for len(p) > 0 {
		if q.tail == nil || len(q.tail.data) == cap(q.tail.data) {
			q.link(newChunk(max(len(p), q.length)))
		}
		n := min(len(p), cap(q.tail.data)-len(q.tail.data))
		q.tail.data = append(q.tail.data, p[:n]...)
		q.length += n
		p = p[n:]
	}
}

func (q *Queue) link(c *chunk) {
	if q.tail == nil {
		q.head = c
	} else {
		q.tail.next = c
	}
	q.tail = c
	q.size += cap(c.data)
}

// Front returns some of the oldest bytes, valid until they are discarded.
func (q *Queue) Front() []byte {
	if q.head == nil {
		return nil
	}
	return q.head.data[q.head.read:]
}

// Discard drops the first n bytes of Front.
func (q *Queue) Discard(n int) {
	if n == 0 {
		return
	}
	c := q.head
	poison.Fill(c.data[c.read:][:n])
	c.read += n
	q.length -= n
	if c.read < len(c.data) {
		return
	}
	if q.head = c.next; q.head == nil {
		q.tail = nil
	}
	q.size -= cap(c.data)
	*c = chunk{data: c.data[:0]}
	chunkPools[bits.Len(uint(cap(c.data)-1))].Put(c)
}

// All yields the queued bytes, in order, and leaves them queued.
func (q *Queue) All() iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for c := q.head; c != nil; c = c.next {
			if !yield(c.data[c.read:]) {
				return
			}
		}
	}
}

func (q *Queue) Clear() {
	for q.length > 0 {
		q.Discard(len(q.Front()))
	}
}
