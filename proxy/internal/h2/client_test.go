package h2

import (
	"errors"
	"testing"

	"github.com/splitproxy/splitproxy/proxy/internal/budget"
	"github.com/splitproxy/splitproxy/proxy/internal/poll"
	"github.com/splitproxy/splitproxy/proxy/internal/socket"
	"github.com/splitproxy/splitproxy/proxy/internal/stream"
)

var quietClient = Client{Room: func() {}, Leaving: func() {}, Primer: func(*stream.Head) *stream.Head { return nil }}

func TestConnectionRetiresBeforeItsIDsRunOut(t *testing.T) {
	conn := NewClient(socket.New(poll.Portable(&script{})), budget.New(1<<20), quietClient)
	conn.link.Locked(func() {
		conn.settle(nil)
		conn.lastID = maxStreamID - 2
	})
	var b stream.Batch
	defer b.Flush()
	if s, err := conn.Open(&b, someRequest, true, nil, false); err != nil || s.(*Stream).id != maxStreamID {
		t.Fatalf("the last id was not used: %v", err)
	}
	if _, err := conn.Open(&b, someRequest, true, nil, false); !errors.Is(err, stream.ErrNoRoom) {
		t.Fatalf("a stream past the last id: %v, want stream.ErrNoRoom", err)
	}
}
