package proxy_test

import (
	"bytes"
	"testing"

	"golang.org/x/net/http2"

	"github.com/splitproxy/splitproxy/internal/testkit"
)

// wantLeftToTheClient checks that a call comes back as not run, and that the
// backend sees no more of it.
func wantLeftToTheClient(t *testing.T, peer, backend *testkit.Peer, call *testkit.Stream) {
	t.Helper()
	wantEqual(t, "reset code", call.Wait().Code, http2.ErrCodeRefusedStream)
	peer.Open(testkit.CallFields("/test/Next"), true)
	wantEqual(t, "next call at the backend", acceptCall(backend).Headers.Get(":path"), "/test/Next")
}

func TestCallIsSentAtMostFiveTimes(t *testing.T) {
	t.Parallel()
	r := frameMode.start(t, scriptedBackend)
	peer := r.peer()
	call := peer.Open(testkit.CallFields("/test/Call"), false).Send(hello, true)
	backend := r.backendPeer()
	refuse := func(times int) {
		for range times {
			testkit.Check(t, backend.WriteRSTStream(acceptCall(backend).Wait().ID, http2.ErrCodeRefusedStream))
		}
	}
	refuse(4)
	fifth := acceptCall(backend).Wait()
	answer(fifth, fifth.Body)
	wantStatus(t, call, "0")
	wantEqual(t, "echo", string(call.Body), string(hello))

	call = peer.Open(testkit.CallFields("/test/Call"), false).Send(hello, true)
	refuse(5)
	wantLeftToTheClient(t, peer, backend, call)
	r.waitMetric(8, "pool_retries_total", "pool=h2c")
}

func TestRetryCopyHoldsAtMost64KiB(t *testing.T) {
	t.Parallel()
	r := frameMode.start(t, scriptedBackend)
	peer := r.peer()
	first := peer.Open(testkit.CallFields("/test/Call"), true)
	backend := r.backendPeer()
	answer(acceptCall(backend), hello)
	wantStatus(t, first, "0")
	refuseOnceSent := func(body []byte) *testkit.Stream {
		call := peer.Open(testkit.CallFields("/test/Call"), false).Send(body, true)
		testkit.Check(t, backend.WriteRSTStream(acceptCall(backend).Wait().ID, http2.ErrCodeRefusedStream))
		return call
	}

	body := testkit.Message(noiseBytes(64*kib - 5))
	call := refuseOnceSent(body)
	again := acceptCall(backend).Wait()
	wantEqual(t, "the copy is identical", bytes.Equal(again.Body, body), true)
	answer(again, hello)
	wantStatus(t, call, "0")

	wantLeftToTheClient(t, peer, backend, refuseOnceSent(testkit.Message(noiseBytes(64*kib-4))))
}
