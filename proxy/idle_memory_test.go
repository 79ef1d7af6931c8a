package proxy_test

import (
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/splitproxy/splitproxy/internal/testkit"
)

// idleCost is far above what both ends of an idle connection need, and far below
// the 200 kB that these tests send on each.
const idleCost = 40 * kib

// wantHeapWithin waits, because a reply may arrive before its memory is let go.
func wantHeapWithin(t *testing.T, before, connections int) {
	t.Helper()
	each := func() int { return (liveHeap() - before) / connections }
	for deadline := time.Now().Add(2 * time.Second); each() > idleCost && time.Now().Before(deadline); {
		time.Sleep(moment)
	}
	wantAtMost(t, "heap for each idle connection", each(), idleCost)
}

func TestIdleBackendConnectionHoldsNothingOfItsLastResponse(t *testing.T) {
	const connections = 20
	large := incompressible(200_000)
	r := frameMode.start(t)
	var gathered sync.WaitGroup
	gathered.Add(connections)
	r.backend.HandleWeb("/gather", func(w http.ResponseWriter, _ *http.Request) {
		gathered.Done()
		gathered.Wait()
		w.Header().Set("X-Large", large)
	})
	before := liveHeap()
	var peers []*testkit.Peer
	var streams []*testkit.Stream
	for range connections {
		peer := r.peer()
		peers, streams = append(peers, peer), append(streams, peer.Open(testkit.WebFields("GET", "/gather"), true))
	}
	for i, stream := range streams {
		wantEqual(t, "header's length", len(stream.Wait().Headers.Get("x-large")), len(large))
		testkit.Check(t, peers[i].Conn.Close())
	}
	r.waitMetric(0, "open_connections")
	r.waitMetric(connections, "pool_connections", "pool=http1")
	wantHeapWithin(t, before, connections)
}
