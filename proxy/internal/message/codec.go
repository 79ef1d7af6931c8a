package message

import (
	"bytes"
	"compress/gzip"
	"crypto/rand"
	"io"
	"sync"

	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/splitproxy/splitproxy/proxy/internal/budget"
)

// opaque is a codec that never parses. grpc-proxy moves each message in an
// emptypb.Empty, and relies on protobuf to keep what it cannot place, which
// fails for any other payload. We put the bytes there ourselves.
type opaque struct{}

// Name is empty, so that grpc-go adds no subtype to the content type.
func (opaque) Name() string { return "" }

func (opaque) Unmarshal(data mem.BufferSlice, v any) error {
	v.(*emptypb.Empty).ProtoReflect().SetUnknown(data.Materialize())
	return nil
}

// Marshal empties v, or a quiet stream would keep its last message for ever.
func (opaque) Marshal(v any) (mem.BufferSlice, error) {
	data := payload(v)
	v.(*emptypb.Empty).Reset()
	return mem.BufferSlice{mem.SliceBuffer(data)}, nil
}

func payload(v any) []byte { return v.(*emptypb.Empty).ProtoReflect().GetUnknown() }

const gzipName = "gzip"

// oversized stands in for a message that inflates past the limit, until send
// refuses it: grpc-go would report an error from Do as Internal. No peer can
// know these bytes.
var oversized = []byte(rand.Text())

// inflater is grpc-go's decompressor. It inflates one message at a time, only to
// measure it, and hands it on as it came.
type inflater struct {
	maxSize int
	budget  *budget.Reserve

	mu     sync.Mutex
	reader gzip.Reader
}

func (*inflater) Type() string { return gzipName }

func (i *inflater) Do(compressed io.Reader) ([]byte, error) {
	size := compressed.(*mem.Reader).Remaining()
	var waiting budget.Claim
	waiting.Open(i.budget, nil)
	defer waiting.Release()
	waiting.Overdraw(size)
	i.mu.Lock()
	defer i.mu.Unlock()
	message := make([]byte, size)
	if _, err := io.ReadFull(compressed, message); err != nil {
		return nil, err
	}
	defer func() { _ = i.reader.Reset(new(bytes.Reader)) }() // or it would keep the message
	if err := i.reader.Reset(bytes.NewReader(message)); err != nil {
		return nil, err
	}
	inflated, err := io.Copy(io.Discard, io.LimitReader(&i.reader, int64(i.maxSize)+1))
	if inflated > int64(i.maxSize) {
		return oversized, nil
	}
	return message, err
}
