package h2

import (
	"errors"
	"testing"

	"github.com/splitproxy/splitproxy/proxy/internal/budget"
	"github.com/splitproxy/splitproxy/proxy/internal/poll"
	"github.com/splitproxy/splitproxy/proxy/internal/socket"
	"github.com/splitproxy/splitproxy/proxy/internal/stream"
)

func TestConnectionRetiresBeforeItsIDsRunOut(t *testing.T) {
	conn := NewClient(socket.New(poll.Portable(&script{})), budget.New(1<<20), func() {}, func() {})
	conn.link.Locked(func() {
		conn.settle(nil)
		conn.lastID = maxStreamID - 2
	})
	var b stream.Batch
	defer b.Flush()
	if s, err := conn.Open(&b, Opening{}, someRequest, true, nil); err != nil || s.(*Stream).id != maxStreamID {
		t.Fatalf("the last id was not used: %v", err)
	}
	if _, err := conn.Open(&b, Opening{}, someRequest, true, nil); !errors.Is(err, stream.ErrNoRoom) {
		t.Fatalf("a stream past the last id: %v, want stream.ErrNoRoom", err)
	}
}
