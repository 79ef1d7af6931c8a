package transparency_test

import (
	"bytes"
	"testing"

	"golang.org/x/net/http2"

	"github.com/splitproxy/splitproxy/internal/testkit"
	"github.com/splitproxy/splitproxy/internal/testkit/rig"
)

// wantLeftToTheClient checks that a call comes back as not run, and that the
// backend sees no more of it.
func wantLeftToTheClient(t *testing.T, peer, backend *testkit.Peer, call *testkit.Stream) {
	t.Helper()
	rig.WantEqual(t, "reset code", call.Wait().Code, http2.ErrCodeRefusedStream)
	peer.Open(testkit.CallFields("/test/Next"), true)
	rig.WantEqual(t, "next call at the backend", rig.AcceptCall(backend).Headers.Get(":path"), "/test/Next")
}

func TestCallIsSentAtMostFiveTimes(t *testing.T) { rig.Over(t, rig.BothModes, sendFiveTimes) }

func sendFiveTimes(t *testing.T, top rig.Topology) {
	r := top.Start(t, rig.ScriptedBackend)
	peer := r.Peer()
	call := peer.Open(testkit.CallFields("/test/Call"), false).Send(rig.Hello, true)
	backend := r.BackendPeer()
	refuse := func(times int) {
		for range times {
			testkit.Check(t, backend.WriteRSTStream(rig.AcceptCall(backend).Wait().ID, http2.ErrCodeRefusedStream))
		}
	}
	refuse(4)
	fifth := rig.AcceptCall(backend).Wait()
	rig.Answer(fifth, fifth.Body)
	rig.WantStatus(t, call, "0")
	rig.WantEqual(t, "echo", string(call.Body), string(rig.Hello))

	call = peer.Open(testkit.CallFields("/test/Call"), false).Send(rig.Hello, true)
	refuse(5)
	wantLeftToTheClient(t, peer, backend, call)
	r.WaitMetric(8, "pool_retries_total", "pool=h2c")
}

func TestRetryCopyHoldsAtMost64KiB(t *testing.T) {
	t.Parallel()
	r := rig.FrameMode.Start(t, rig.ScriptedBackend)
	peer := r.Peer()
	first := peer.Open(testkit.CallFields("/test/Call"), true)
	backend := r.BackendPeer()
	rig.Answer(rig.AcceptCall(backend), rig.Hello)
	rig.WantStatus(t, first, "0")
	refuseOnceSent := func(body []byte) *testkit.Stream {
		call := peer.Open(testkit.CallFields("/test/Call"), false).Send(body, true)
		testkit.Check(t, backend.WriteRSTStream(rig.AcceptCall(backend).Wait().ID, http2.ErrCodeRefusedStream))
		return call
	}

	body := testkit.Message(rig.NoiseBytes(64*rig.KiB - 5))
	call := refuseOnceSent(body)
	again := rig.AcceptCall(backend).Wait()
	rig.WantEqual(t, "the copy is identical", bytes.Equal(again.Body, body), true)
	rig.Answer(again, rig.Hello)
	rig.WantStatus(t, call, "0")

	wantLeftToTheClient(t, peer, backend, refuseOnceSent(testkit.Message(rig.NoiseBytes(64*rig.KiB-4))))
}
