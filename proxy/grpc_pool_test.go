package proxy_test

import (
	"fmt"
	"strconv"
	"testing"
	"time"

	"golang.org/x/net/http2"
	"google.golang.org/grpc"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/metadata"

	"github.com/splitproxy/splitproxy/internal/testkit"
)

func poolOutgrowsTheStreamLimit(t *testing.T, top topology) {
	r := top.start(t, func(r *rig) { r.backendOptions.GRPC = []grpc.ServerOption{grpc.MaxConcurrentStreams(10)} })
	peer := r.peer()
	watches := make([]*testkit.Stream, 1000)
	for i := range watches {
		watches[i] = peer.Open(testkit.CallFields(testkit.WatchMethod), false).Send(hello, true)
	}
	for _, watch := range watches {
		if watch.WaitHeaders().Ended || watch.Reset {
			t.Fatalf("watch %d ended: %q %v", watch.ID/2, watch.Final(), watch.Code)
		}
	}
	wantEcho(t, peer)
	wantEqual(t, "calls run", r.backend.Counts().Calls, len(watches)+1)
	wantAtMost(t, "backend connections", r.backend.Counts().Connections, 120)
}

func pingsStopAtTheProxy(t *testing.T, top topology) {
	r := top.start(t, scriptedBackend)
	peer := r.peer()
	call := peer.Open(testkit.CallFields("/test/Call"), true)
	backend := r.backendPeer()
	// DATA is what makes grpc-go send PINGs of its own, to measure the link.
	received := acceptCall(backend).SendHeaders(replyFields, false).Send(hello, false)
	call.WaitBody(len(hello))
	for range 20 {
		peer.Sync()
	}
	received.Send(hello, false).SendHeaders(okTrailers, true)
	wantStatus(t, call, "0")
	backend.Sync()
	wantEqual(t, "PINGs at the backend", backend.Pings, 0)
	wantEqual(t, "PINGs at the client", peer.Pings, 0)
}

func recycledConnectionsLoseNoCall(t *testing.T, top topology) {
	r := top.start(t, func(r *rig) {
		r.backendOptions.GRPC = []grpc.ServerOption{grpc.KeepaliveParams(keepalive.ServerParameters{MaxConnectionAge: 100 * time.Millisecond})}
	})
	client, ctx := r.grpcClient(), testkit.Context(t)
	together(t, 16, 16, func(worker int) error {
		for i := 0; r.backend.Counts().Connections < 6; i++ {
			id := fmt.Sprint(worker, "-", i)
			var got []byte
			if err := client.Invoke(metadata.AppendToOutgoingContext(ctx, testkit.RunID, id), testkit.EchoMethod, []byte(id), &got); err != nil {
				return err
			}
			wantEqual(t, "echo", string(got), id)
		}
		return nil
	})
}

func onlyCallsThatNeverRanAreRetried(t *testing.T, top topology) {
	r := top.start(t, scriptedBackend)
	peer := r.peer()
	start := func(id int) *testkit.Stream {
		return peer.Open(testkit.CallFields("/test/Call", testkit.RunID, strconv.Itoa(id)), false).Send(hello, true)
	}
	expect := func(backend *testkit.Peer, id int) *testkit.Stream {
		received := acceptCall(backend).Wait()
		wantEqual(t, "call at the backend", received.Headers.Get(testkit.RunID), strconv.Itoa(id))
		wantEqual(t, "its body", string(received.Body), string(hello))
		return received
	}

	// A call above a GOAWAY's last id moves; the one below it finishes in place.
	below := start(1)
	first := r.backendPeer()
	running := expect(first, 1)
	above := start(2)
	expect(first, 2)
	testkit.Check(t, first.WriteGoAway(running.ID, http2.ErrCodeNo, nil))
	second := r.backendPeer()
	answer(expect(second, 2), hello)
	answer(running, hello)
	wantStatus(t, above, "0")
	wantStatus(t, below, "0")

	// Any other end leaves open whether the call ran. REFUSED_STREAM would
	// invite the client to repeat it.
	reset := start(3)
	testkit.Check(t, second.WriteRSTStream(expect(second, 3).ID, http2.ErrCodeInternal))
	wantFailure(t, reset)
	dropped := start(4)
	expect(second, 4)
	testkit.Check(t, second.Conn.Close())
	wantStatus(t, dropped, "14")
	wantEqual(t, "told to retry", reset.Code == http2.ErrCodeRefusedStream, false)

	last := start(5)
	answer(expect(r.backendPeer(), 5), hello)
	wantStatus(t, last, "0")
}

func deathInAMessageIsAFailure(t *testing.T, top topology) {
	r := top.start(t, scriptedBackend)
	peer := r.peer()
	call := peer.Open(testkit.CallFields("/test/Call"), true)
	backend := r.backendPeer()
	acceptCall(backend).SendHeaders(replyFields, false).Send(hello, false).Send(hello[:7], false)
	call.WaitBody(len(hello))
	testkit.Check(t, backend.Conn.Close())
	wantFailure(t, call)

	next := peer.Open(testkit.CallFields("/test/Call"), true)
	answer(acceptCall(r.backendPeer()), hello)
	wantStatus(t, next, "0")
}
