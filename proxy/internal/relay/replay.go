package relay

import (
	"sync"

	"github.com/splitproxy/splitproxy/proxy/internal/budget"
	"github.com/splitproxy/splitproxy/proxy/internal/h2"
)

const (
	// maxReplay is how much of a request that has been sent is kept for a retry.
	maxReplay = 64 << 10
	// A header slice with room for more than this is not worth pooling.
	maxPooledFields = 64
	// A valid grpc-timeout is eight digits and a unit. The call keeps it uncharged.
	maxTimeoutLength = 9
)

var replays = sync.Pool{New: func() any { return &replay{headers: make(h2.Fields, 0, 12)} }}

// replay is a request, kept until the backend begins to answer it.
type replay struct {
	headers    h2.Fields
	headerSize int
	body       budget.Queue
	credited   int // bytes of body for which the client has had its credit
	held       budget.Account
}

func newReplay() *replay { return replays.Get().(*replay) }

// prepare charges for the headers, and returns their grpc-timeout.
func (r *replay) prepare(b *budget.Budget, owner budget.Owner) (timeout string) {
	for i := range r.headers {
		// No two timeouts are alike. To index them would only push the useful
		// entries out of the HPACK table.
		if f := &r.headers[i]; f.Name == "grpc-timeout" {
			f.Sensitive = true
			if len(f.Value) <= maxTimeoutLength {
				timeout = f.Value
			}
		}
	}
	r.headerSize = r.headers.Size()
	r.held.Open(b, owner)
	r.held.Set(r.headerSize)
	return timeout
}

// add keeps p, unless that would take a request that has been sent past
// maxReplay. One that has not is bounded by its window, as it earns no credit.
func (r *replay) add(p []byte, sent bool) bool {
	if sent && r.body.Len()+len(p) > maxReplay {
		return false
	}
	r.body.Append(p)
	r.held.Set(r.headerSize + r.body.Size())
	return true
}

func (r *replay) free() {
	r.body.Clear()
	r.held.Set(0)
	if cap(r.headers) <= maxPooledFields {
		clear(r.headers)
		*r = replay{headers: r.headers[:0]}
		replays.Put(r)
	}
}
