package limits_test

import (
	"compress/flate"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/encoding/gzip"

	"github.com/splitproxy/splitproxy/internal/testkit"
	"github.com/splitproxy/splitproxy/internal/testkit/rig"
)

func TestMessageSizeIsLimitedAfterDecompression(t *testing.T) {
	t.Parallel()
	const limit = 100 * rig.KiB
	r := rig.MessageMode.Start(t, func(r *rig.Rig) { r.Config.MaxMessageSize = limit })
	r.Backend.HandleGRPC("/test/Zeros", func(stream grpc.ServerStream) error {
		return testkit.EachMessage(stream, func(size []byte) error {
			n, _ := strconv.Atoi(string(size))
			return stream.SendMsg(make([]byte, n))
		})
	})
	r.Backend.HandleGRPC("/test/Swallow", func(stream grpc.ServerStream) error {
		return testkit.EachMessage(stream, func(message []byte) error {
			rig.WantAtMost(t, "a message at the backend", len(message), limit)
			return stream.SendMsg([]byte{})
		})
	})
	client, ctx := r.GRPCClient(), testkit.Context(t)
	for _, encoding := range []string{"identity", gzip.Name} {
		for size, want := range map[int]codes.Code{limit: codes.OK, limit + 1: codes.ResourceExhausted, 10 * limit: codes.ResourceExhausted} {
			for method, request := range map[string][]byte{"/test/Swallow": make([]byte, size), "/test/Zeros": []byte(strconv.Itoa(size))} {
				err := client.Invoke(ctx, method, request, new([]byte), grpc.UseCompressor(encoding))
				if rig.WantCode(t, err, want); err != nil {
					rig.WantText(t, err.Error(), "SPLITPROXY_MAX_MESSAGE_SIZE")
				}
			}
		}
	}
	r.WaitMetric(8, "refusals_total")
	r.WaitOpen(0)
}

func TestDefaultMessageLimitAppliesOnlyInMessageMode(t *testing.T) {
	rig.Over(t, rig.BothModes, func(t *testing.T, top rig.Topology) {
		r := top.Start(t, rig.ScriptedBackend)
		// The prefix alone announces a message of 16 MiB and one byte.
		prefix := []byte{0, 1, 0, 0, 1}
		call := r.Peer().Open(testkit.CallFields("/test/Call"), false).Send(prefix, false)
		if top.Message {
			rig.WantStatus(t, call, "8")
		} else {
			rig.WantList(t, "bytes relayed", rig.AcceptCall(r.BackendPeer()).WaitBody(len(prefix)).Body, prefix...)
		}
	})
}

func TestMessagesShareOneBudget(t *testing.T) {
	t.Parallel()
	const size = rig.MiB
	r := rig.MessageMode.Start(t, func(r *rig.Rig) { r.Config.MaxMessageSize, r.Config.MessageBudget = size, 4*size })
	client := r.GRPCClient()
	message := rig.NoiseBytes(size)
	// A budget that leaked would not last for this.
	for range 8 {
		testkit.Check(t, client.Invoke(testkit.Context(t), testkit.EchoMethod, message, new([]byte)))
	}

	// Each of these messages stays in flight, because its last byte never comes.
	peer := r.Peer()
	var stuck []*testkit.Stream
	for range 8 {
		call := peer.Open(testkit.CallFields(testkit.EchoMethod), false)
		for rest := testkit.Message(message)[:size]; len(rest) > 0 && !call.Ended; rest = rest[16*rig.KiB:] {
			peer.Until("a window or an end", func() bool { return call.Window() >= 16*rig.KiB || call.Ended })
			if !call.Ended {
				call.Send(rest[:16*rig.KiB], false)
			}
		}
		stuck = append(stuck, call)
	}
	refused := 0
	peer.Until("refusals of the 4 messages that the budget has no room for", func() bool {
		refused = len(slices.DeleteFunc(slices.Clone(stuck), func(call *testkit.Stream) bool { return !call.Ended }))
		return refused >= 4
	})
	for _, call := range stuck {
		if call.Ended {
			rig.WantStatus(t, call, "8")
			rig.WantText(t, call.Final().Get("grpc-message"), "splitproxy: ", "budget")
		}
	}
	if refused == len(stuck) {
		t.Error("every message was refused")
	}
	testkit.Eventually(t, "the stalled messages to give way", func() bool {
		return client.Invoke(testkit.Context(t), testkit.EchoMethod, message, new([]byte)) == nil
	})
}

func TestBudgetCountsCompressedReplies(t *testing.T) {
	t.Parallel()
	size := testkit.Sized(512*rig.KiB, 2*rig.MiB)
	r := rig.MessageMode.Start(t, func(r *rig.Rig) { r.Config.MaxMessageSize, r.Config.MessageBudget = size, 2*size })
	r.Backend.HandleGRPC("/test/Noise", func(stream grpc.ServerStream) error {
		if err := grpc.SetSendCompressor(stream.Context(), gzip.Name); err != nil {
			return err
		}
		return stream.SendMsg(rig.NoiseBytes(size - 8*rig.KiB)) // which gzip makes a little longer
	})
	// The client opens no window, so the proxy must hold them.
	peer := r.Peer()
	peer.Hoard = true
	testkit.Check(t, peer.WriteWindowUpdate(0, 1<<30))
	for range 6 {
		peer.Open(testkit.CallFields("/test/Noise", "grpc-accept-encoding", "gzip"), true).WaitHeaders()
	}
	testkit.Eventually(t, "a refusal", func() bool { return r.Metric("refusals_total", "limit=message_budget") > 0 })
}

func TestMessagesAreCounted(t *testing.T) {
	t.Parallel()
	r := rig.MessageMode.Start(t)
	r.Backend.HandleGRPC("/test/Twice", func(stream grpc.ServerStream) error {
		return testkit.EachMessage(stream, func(message []byte) error {
			_ = stream.SendMsg(message)
			return stream.SendMsg([]byte{})
		})
	})
	// Two messages share a frame, and the third spans several.
	call := r.Peer().Open(testkit.CallFields("/test/Twice"), false).Send([]byte(string(rig.Hello)+string(rig.Hello)), false)
	rig.WantStatus(t, call.Send(testkit.Message(rig.NoiseBytes(50*rig.KiB)), true), "0")
	r.WaitMetric(3, "messages_total", "direction=request")
	r.WaitMetric(6, "messages_total", "direction=response")
}

func TestMessageModeRefusesAnUnknownEncoding(t *testing.T) {
	t.Parallel()
	r := rig.MessageMode.Start(t)
	call := r.Peer().Do(testkit.CallFields(testkit.EchoMethod, "grpc-encoding", "homemade"), append([]byte{1}, rig.Hello[1:]...))
	rig.WantStatus(t, call, "12")
	rig.WantText(t, call.Final().Get("grpc-message"), "homemade")
}

// A prefix costs its sender five bytes, so it must not reserve what others need.
func TestAnnouncedMessagesLockNobodyOut(t *testing.T) {
	t.Parallel()
	r := rig.MessageMode.Start(t)
	peer := r.Peer()
	for range 4 {
		peer.Open(testkit.CallFields(testkit.EchoMethod), false).Send([]byte{0, 1, 0, 0, 0}, false)
	}
	peer.Sync()
	r.WantServing()
}

// Some clients and servers state a length, which must stay true.
func TestContentLengthOfACompressedCallStaysTrue(t *testing.T) {
	rig.Over(t, rig.BothModes, func(t *testing.T, top rig.Topology) {
		r := top.Start(t, rig.ScriptedBackend)
		body := rig.Gzipped(make([]byte, rig.KiB), flate.NoCompression)
		framing := []string{"grpc-encoding", "gzip", "content-length", strconv.Itoa(len(body))}
		call := r.Peer().Open(testkit.CallFields("/test/Call", framing...), false).Send(body, true)
		received := rig.AcceptCall(r.BackendPeer()).Wait()
		rig.WantEqual(t, "the request is whole", received.Ended, true)
		received.SendHeaders(slices.Concat(rig.ReplyFields, framing), false).Send(body, false).SendHeaders(rig.OKTrailers, true)
		rig.WantStatus(t, call, "0")
		for _, stream := range []*testkit.Stream{received, call} {
			if stated := stream.Headers.Get("content-length"); stated != "" {
				rig.WantEqual(t, "content-length", stated, strconv.Itoa(len(stream.Body)))
			}
		}
	})
}

func TestLargeMetadataOfOpenCallsIsBounded(t *testing.T) {
	const budget = rig.MiB
	watch := rig.StreamingBackend(func(w http.ResponseWriter, r *http.Request) {
		clear(r.Header) // the heap is shared with the proxy
		w.Header().Set("Content-Type", "application/grpc")
		rig.Flush(w, "")
		<-r.Context().Done()
	})
	for _, top := range rig.BothModes {
		t.Run(top.Name, func(t *testing.T) {
			r := top.Start(t, watch, func(r *rig.Rig) { r.Config.BufferBudget, r.Config.MessageBudget = budget, budget })
			peer, fields := r.Peer(), testkit.CallFields("/test/Watch", "x-large", strings.Repeat("~", 200*rig.KiB))
			before := rig.LiveHeap()
			for range 60 {
				peer.Open(fields, true).WaitHeaders()
			}
			rig.WantAtMost(t, "growth of the heap", rig.LiveHeap()-before, 8*budget)
		})
	}
}

// A server on net/http routes by the path alone, and keeps such a call open.
func TestOpenCallsHoldNothingOfALongTarget(t *testing.T) {
	const calls, size = 40, 200 * rig.KiB
	r := rig.MessageMode.Start(t, rig.ScriptedBackend)
	peer := r.Peer()
	target := "/test/Call?" + strings.Repeat("x", size)
	var backend *testkit.Peer
	before := rig.LiveHeap()
	for range calls {
		call := peer.Open(testkit.CallFields(target), false)
		if backend == nil {
			backend = r.BackendPeer()
		}
		received := rig.AcceptCall(backend)
		rig.WantEqual(t, "the target arrives", received.Headers.Get(":path") == target, true)
		received.SendHeaders(rig.ReplyFields, false).Headers = testkit.Fields{}
		call.WaitHeaders()
	}
	rig.WantAtMost(t, "growth of the heap", rig.LiveHeap()-before, calls*size/2)
}

// A reply that fails in the proxy ends grpc-proxy's copy while the backend's
// stream is open, and may be bringing its trailers.
func TestAFailedReplyDoesNotRaceWithItsTrailers(t *testing.T) {
	t.Parallel()
	r := rig.MessageMode.Start(t, func(r *rig.Rig) { r.Config.MaxMessageSize = rig.KiB })
	r.Backend.HandleGRPC("/test/Large", func(stream grpc.ServerStream) error {
		stream.SetTrailer(map[string][]string{"x-trailer": {"1"}})
		defer time.Sleep(rand.N(3 * time.Millisecond)) // the trailers must meet the failure
		return stream.SendMsg(make([]byte, 2*rig.KiB))
	})
	client, ctx := r.GRPCClient(), testkit.Context(t)
	rig.Together(t, 8, 200, func(int) error {
		err := client.Invoke(ctx, "/test/Large", []byte{}, new([]byte), grpc.UseCompressor("gzip"))
		if err == nil || !strings.Contains(err.Error(), "SPLITPROXY_MAX_MESSAGE_SIZE") {
			t.Errorf("got %v, want the refusal", err)
		}
		return nil
	})
}
