package h2

import (
	"encoding/binary"
	"sync"

	"golang.org/x/net/http2"
)

const (
	frameHeaderSize = 9
	// The buffer is written early, without waiting for its Batch, at this size.
	outputSize = 128 << 10
)

// A frame may begin just short of outputSize.
type outputArray [outputSize + frameHeaderSize + maxFrameSize]byte

var outputArrays = sync.Pool{New: func() any { return new(outputArray) }}

// output collects encoded frames. It holds memory only between flushes.
type output struct {
	array *outputArray
	bytes []byte
}

func (o *output) Write(p []byte) (int, error) {
	if o.array == nil {
		o.array = outputArrays.Get().(*outputArray)
		o.bytes = o.array[:0]
	}
	o.bytes = append(o.bytes, p...)
	return len(p), nil
}

// frame is Framer.WriteRawFrame without its second copy of the payload, and
// without the buffer that it would keep for the life of the connection.
func (o *output) frame(kind http2.FrameType, flags http2.Flags, id uint32, payload []byte) {
	var header [frameHeaderSize]byte
	putFrameHeader(header[:], kind, flags, id, len(payload))
	_, _ = o.Write(header[:])
	o.bytes = append(o.bytes, payload...)
}

func putFrameHeader(dst []byte, kind http2.FrameType, flags http2.Flags, id uint32, length int) {
	binary.BigEndian.PutUint32(dst, uint32(length)<<8|uint32(kind))
	dst[4] = byte(flags)
	binary.BigEndian.PutUint32(dst[5:], id)
}

func (o *output) reset() {
	if o.array != nil {
		outputArrays.Put(o.array)
		*o = output{}
	}
}
