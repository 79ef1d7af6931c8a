package proxy_test

import (
	"bytes"
	"compress/flate"
	stdgzip "compress/gzip"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/encoding/gzip"

	"github.com/splitproxy/splitproxy/internal/testkit"
)

func TestMessageSizeIsLimitedAfterDecompression(t *testing.T) {
	t.Parallel()
	const limit = 100 * kib
	r := messageMode.start(t, func(r *rig) { r.config.MaxMessageSize = limit })
	r.backend.HandleGRPC("/test/Zeros", func(stream grpc.ServerStream) error {
		return testkit.EachMessage(stream, func(size []byte) error {
			n, _ := strconv.Atoi(string(size))
			return stream.SendMsg(make([]byte, n))
		})
	})
	r.backend.HandleGRPC("/test/Swallow", func(stream grpc.ServerStream) error {
		return testkit.EachMessage(stream, func(message []byte) error {
			wantAtMost(t, "a message at the backend", len(message), limit)
			return stream.SendMsg([]byte{})
		})
	})
	client, ctx := r.grpcClient(), testkit.Context(t)
	for _, encoding := range []string{"identity", gzip.Name} {
		for size, want := range map[int]codes.Code{limit: codes.OK, limit + 1: codes.ResourceExhausted, 50 * limit: codes.ResourceExhausted} {
			for method, request := range map[string][]byte{"/test/Swallow": make([]byte, size), "/test/Zeros": []byte(strconv.Itoa(size))} {
				err := client.Invoke(ctx, method, request, new([]byte), grpc.UseCompressor(encoding))
				if wantCode(t, err, want); err != nil {
					wantText(t, err.Error(), "SPLITPROXY_MAX_MESSAGE_SIZE")
				}
			}
		}
	}
	r.waitMetric(8, "refusals_total")
	r.waitOpen(0)
}

func TestDefaultMessageLimitAppliesOnlyInMessageMode(t *testing.T) {
	over(t, bothModes, func(t *testing.T, top topology) {
		r := top.start(t, scriptedBackend)
		// The prefix alone announces a message of 16 MiB and one byte.
		prefix := []byte{0, 1, 0, 0, 1}
		call := r.peer().Open(testkit.CallFields("/test/Call"), false).Send(prefix, false)
		if top.message {
			wantStatus(t, call, "8")
		} else {
			wantList(t, "bytes relayed", acceptCall(r.backendPeer()).WaitBody(len(prefix)).Body, prefix...)
		}
	})
}

func TestMessagesShareOneBudget(t *testing.T) {
	t.Parallel()
	const size = mib
	r := messageMode.start(t, func(r *rig) { r.config.MaxMessageSize, r.config.MessageBudget = size, 4*size })
	client, ctx := r.grpcClient(), testkit.Context(t)
	message := noiseBytes(size)
	// A budget that leaked would not last for this.
	for range 8 {
		testkit.Check(t, client.Invoke(ctx, testkit.EchoMethod, message, new([]byte)))
	}

	// Each of these messages stays in flight, because its last byte never comes.
	peer := r.peer()
	var stuck []*testkit.Stream
	for range 8 {
		call := peer.Open(testkit.CallFields(testkit.EchoMethod), false)
		for rest := testkit.Message(message)[:size]; len(rest) > 0 && !call.Ended; rest = rest[16*kib:] {
			peer.Until("a window or an end", func() bool { return call.Window() >= 16*kib || call.Ended })
			if !call.Ended {
				call.Send(rest[:16*kib], false)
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
			wantStatus(t, call, "8")
			wantText(t, call.Final().Get("grpc-message"), "splitproxy: ", "budget")
		}
	}
	if refused == len(stuck) {
		t.Error("every message was refused")
	}
	testkit.Eventually(t, "the stalled messages to give way", func() bool {
		return client.Invoke(ctx, testkit.EchoMethod, message, new([]byte)) == nil
	})
}

// These replies are small on the wire, and large only once inside the proxy.
func TestBudgetCountsDecompressedReplies(t *testing.T) {
	t.Parallel()
	const size = 2 * mib
	r := messageMode.start(t, func(r *rig) { r.config.MaxMessageSize, r.config.MessageBudget = size, 2*size })
	r.backend.HandleGRPC("/test/Zeros", func(stream grpc.ServerStream) error {
		if err := grpc.SetSendCompressor(stream.Context(), gzip.Name); err != nil {
			return err
		}
		return stream.SendMsg(make([]byte, size))
	})
	// The client takes no gzip and opens no window, so the proxy must hold them.
	peer := r.peer()
	peer.Hoard = true
	testkit.Check(t, peer.WriteWindowUpdate(0, 1<<30))
	for range 6 {
		peer.Open(testkit.CallFields("/test/Zeros"), true).WaitHeaders()
	}
	testkit.Eventually(t, "a refusal", func() bool { return r.metric("refusals_total") > 0 })
}

func TestMessagesAreCounted(t *testing.T) {
	t.Parallel()
	r := messageMode.start(t)
	r.backend.HandleGRPC("/test/Twice", func(stream grpc.ServerStream) error {
		return testkit.EachMessage(stream, func(message []byte) error {
			_ = stream.SendMsg(message)
			return stream.SendMsg([]byte{})
		})
	})
	// Two messages share a frame, and the third spans several.
	call := r.peer().Open(testkit.CallFields("/test/Twice"), false).Send([]byte(string(hello)+string(hello)), false)
	wantStatus(t, call.Send(testkit.Message(noiseBytes(50*kib)), true), "0")
	r.waitMetric(3, "messages_total", "direction=request")
	r.waitMetric(6, "messages_total", "direction=response")
}

func TestMessageModeRefusesAnUnknownEncoding(t *testing.T) {
	t.Parallel()
	r := messageMode.start(t)
	call := r.peer().Do(testkit.CallFields(testkit.EchoMethod, "grpc-encoding", "homemade"), append([]byte{1}, hello[1:]...))
	wantStatus(t, call, "12")
	wantText(t, call.Final().Get("grpc-message"), "homemade")
}

// A prefix costs its sender five bytes, so it must not reserve what others need.
func TestAnnouncedMessagesLockNobodyOut(t *testing.T) {
	t.Parallel()
	r := messageMode.start(t)
	peer := r.peer()
	for range 4 {
		peer.Open(testkit.CallFields(testkit.EchoMethod), false).Send([]byte{0, 1, 0, 0, 0}, false)
	}
	peer.Sync()
	r.wantServing()
}

// Some clients and servers state a length, which recompression makes untrue.
func TestContentLengthSurvivesRecompression(t *testing.T) {
	over(t, bothModes, func(t *testing.T, top topology) {
		r := top.start(t, scriptedBackend)
		body := gzipped(make([]byte, kib), flate.NoCompression)
		framing := []string{"grpc-encoding", "gzip", "content-length", strconv.Itoa(len(body))}
		call := r.peer().Open(testkit.CallFields("/test/Call", framing...), false).Send(body, true)
		received := acceptCall(r.backendPeer()).Wait()
		wantEqual(t, "the request is whole", received.Ended, true)
		received.SendHeaders(slices.Concat(replyFields, framing), false).Send(body, false).SendHeaders(okTrailers, true)
		wantStatus(t, call, "0")
		for _, stream := range []*testkit.Stream{received, call} {
			if stated := stream.Headers.Get("content-length"); stated != "" {
				wantEqual(t, "content-length", stated, strconv.Itoa(len(stream.Body)))
			}
		}
	})
}

// gzipped returns payload as a compressed gRPC message.
func gzipped(payload []byte, level int) []byte {
	var compressed bytes.Buffer
	writer, _ := stdgzip.NewWriterLevel(&compressed, level)
	_, _ = writer.Write(payload)
	_ = writer.Close()
	return append([]byte{1}, testkit.Message(compressed.Bytes())[1:]...)
}

// grpc-go keeps a call's metadata for as long as the call lasts.
func TestLargeMetadataOfOpenCallsIsBounded(t *testing.T) {
	const budget = mib
	watch := streamingBackend(func(w http.ResponseWriter, r *http.Request) {
		clear(r.Header) // the heap is shared with the proxy
		w.Header().Set("Content-Type", "application/grpc")
		flush(w, "")
		<-r.Context().Done()
	})
	for _, top := range bothModes {
		t.Run(top.name, func(t *testing.T) {
			r := top.start(t, watch, func(r *rig) { r.config.BufferBudget, r.config.MessageBudget = budget, budget })
			peer, fields := r.peer(), testkit.CallFields("/test/Watch", "x-large", strings.Repeat("~", 200*kib))
			before := liveHeap()
			for range 60 {
				peer.Open(fields, true).WaitHeaders()
			}
			wantAtMost(t, "growth of the heap", liveHeap()-before, 8*budget)
		})
	}
}
