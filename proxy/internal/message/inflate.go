package message

import (
	"compress/gzip"
	"io"
	"sync"

	"google.golang.org/grpc/mem"

	"github.com/splitproxy/splitproxy/proxy/internal/budget"
)

// inflater decompresses one message at a time. No budget can be asked for a
// message's size before it is known, and grpc-go's own decompressor would let
// every call grow one of the largest size at once.
type inflater struct {
	maxSize int
	budget  *budget.Reserve

	mu     sync.Mutex
	reader gzip.Reader
}

func (*inflater) Type() string { return "gzip" }

// Do returns a byte too many of an oversized message, which send then refuses.
func (i *inflater) Do(compressed io.Reader) ([]byte, error) {
	var waiting budget.Claim
	waiting.Open(i.budget, nil)
	defer waiting.Release()
	waiting.Overdraw(compressed.(*mem.Reader).Remaining())
	i.mu.Lock()
	defer i.mu.Unlock()
	if err := i.reader.Reset(compressed); err != nil {
		return nil, err
	}
	return io.ReadAll(io.LimitReader(&i.reader, int64(i.maxSize)+1))
}
