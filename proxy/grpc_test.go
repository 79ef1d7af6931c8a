package proxy_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/net/http2"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/encoding/gzip"
	"google.golang.org/grpc/metadata"

	"github.com/splitproxy/splitproxy/internal/testkit"
)

func immediateErrorIsOneFrame(t *testing.T, top topology) {
	peer := top.start(t).peer()
	batch := make([]*testkit.Stream, 100)
	for range top.repeats(10_000) / len(batch) {
		for i := range batch {
			batch[i] = peer.Open(testkit.CallFields(testkit.FailMethod), false).Send(hello, true)
		}
		for _, call := range batch {
			wantStatus(t, call, "5")
		}
		peer.Sync()
		for _, call := range batch {
			wantList(t, "frames", call.Frames, http2.FrameHeaders)
		}
	}
}

func headersPassWithoutAMessage(t *testing.T, top topology) {
	call := top.start(t).peer().Open(testkit.CallFields(testkit.WatchMethod), false).WaitHeaders()
	wantEqual(t, "status", call.Headers.Get(":status"), "200")
	wantEqual(t, "ended", call.Ended, false)
}

var repeatedFields = testkit.Fields{"x-z", "2", "x-a", "1", "x-z", "1", "x-empty", "", "x-z", "2", "x-key-bin", "AAH/"}

// relayFields makes one call that has repeatedFields in all three header lists,
// and returns each list as it was sent and as it arrived.
func relayFields(t *testing.T, top topology) (sent, arrived [3]testkit.Fields) {
	r := top.start(t, scriptedBackend)
	sent = [3]testkit.Fields{
		slices.Concat(testkit.CallFields("/test/Call", "user-agent", "argocd/3.5", "grpc-timeout", "1H"), repeatedFields),
		slices.Concat(replyFields, repeatedFields),
		slices.Concat(testkit.Fields{"grpc-status", "9", "grpc-message", "caf%C3%A9 100%25"}, repeatedFields),
	}
	call := r.peer().Open(sent[0], true)
	received := acceptCall(r.backendPeer())
	received.SendHeaders(sent[1], false).Send(hello, false).SendHeaders(sent[2], true)
	return sent, [3]testkit.Fields{received.Headers, call.Wait().Headers, call.Trailers}
}

func metadataArrives(t *testing.T, top topology) {
	sent, arrived := relayFields(t, top)
	for list, fields := range sent {
		for field := range slices.Chunk(fields, 2) {
			name := field[0]
			if name == "grpc-timeout" && top.message {
				// grpc-go sends the time that remains, here in milliseconds.
				left, err := time.ParseDuration(arrived[list].Get(name) + "s")
				testkit.Check(t, err)
				wantEqual(t, name, left.Round(2*testkit.Patience), time.Hour)
				continue
			}
			wantList(t, name, arrived[list].Values(name), fields.Values(name)...)
		}
	}
}

func fieldsKeepTheirOrder(t *testing.T, top topology) {
	sent, arrived := relayFields(t, top)
	for list, fields := range arrived {
		var kept []string
		for field := range slices.Chunk(fields, 2) {
			if !strings.HasPrefix(field[0], "x-forwarded-") && field[0] != "x-real-ip" {
				kept = append(kept, field...)
			}
		}
		if list == 0 && top.backendTLS {
			kept = testkit.Fields(kept).With(":scheme", "http") // the scheme may be the hop's own
		}
		wantList(t, "fields", kept, sent[list]...)
	}
}

// The peer's decoder has no table, so an index into one fails the read.
func headerTableSizeZeroIsObeyed(t *testing.T, top topology) {
	peer := top.start(t).peer(http2.Setting{ID: http2.SettingHeaderTableSize, Val: 0})
	for range 3 {
		wantEcho(t, peer)
		wantStatus(t, peer.Do(testkit.CallFields(testkit.FailMethod), hello), "5")
		wantEqual(t, "content type", peer.Do(testkit.WebFields("GET", "/"), nil).Headers.Get("content-type"), "application/json")
	}
}

func gzipPasses(t *testing.T, top topology) {
	sent := bytes.Repeat([]byte("squeeze "), 10_000)
	var got []byte
	testkit.Check(t, top.start(t).grpcClient().Invoke(testkit.Context(t), testkit.EchoMethod, sent, &got, grpc.UseCompressor(gzip.Name)))
	wantEqual(t, "echo", string(got), string(sent))
}

func anyEncodingPasses(t *testing.T, top topology) {
	r := top.start(t, scriptedBackend)
	compressed := append([]byte{1}, hello[1:]...)
	call := r.peer().Open(testkit.CallFields("/test/Call", "grpc-encoding", "homemade"), false).Send(compressed, true)
	received := acceptCall(r.backendPeer()).Wait()
	received.SendHeaders(replyFields.With("grpc-encoding", received.Headers.Get("grpc-encoding")), false)
	received.Send(received.Body, false).SendHeaders(okTrailers, true)
	wantStatus(t, call, "0")
	wantEqual(t, "encoding", call.Headers.Get("grpc-encoding"), "homemade")
	wantEqual(t, "echo", string(call.Body), string(compressed))
}

// padding is size bytes that are legal in a header's value.
func padding(size int) string {
	return fmt.Sprintf("%x", noiseBytes(size/2))
}

func largeMetadataIsIntact(t *testing.T, top topology) {
	r := top.start(t)
	r.backend.HandleGRPC("/test/Mirror", func(stream grpc.ServerStream) error {
		large := metadata.MD{"x-large": metadata.ValueFromIncomingContext(stream.Context(), "x-large")}
		stream.SetTrailer(large)
		return stream.SendHeader(large)
	})
	large := padding(100 * kib)
	call := r.peer().Do(testkit.CallFields("/test/Mirror", "x-large", large), nil)
	wantStatus(t, call, "0")
	wantEqual(t, "header", call.Headers.Get("x-large"), large)
	wantEqual(t, "trailer", call.Trailers.Get("x-large"), large)
}

func oversizedMetadataFailsAlone(t *testing.T, top topology) {
	r := top.start(t)
	oversized := padding(300 * kib)
	r.backend.HandleGRPC("/test/Header", func(stream grpc.ServerStream) error {
		return stream.SendHeader(metadata.Pairs("x-large", oversized))
	})
	r.backend.HandleGRPC("/test/Trailer", func(stream grpc.ServerStream) error {
		stream.SetTrailer(metadata.Pairs("x-large", oversized))
		return stream.SendMsg([]byte("hello"))
	})
	peer := r.peer()
	bystander := peer.Open(testkit.CallFields(testkit.EchoMethod), false).Send(hello, false).WaitBody(len(hello))

	refused := peer.Do(testkit.CallFields(testkit.EchoMethod, "x-large", oversized), nil)
	wantStatus(t, refused, "8")
	wantText(t, refused.Final().Get("grpc-message"), "splitproxy: ", "header")
	wantFailure(t, peer.Do(testkit.CallFields("/test/Header"), nil))
	wantFailure(t, peer.Do(testkit.CallFields("/test/Trailer"), nil))
	wantStatus(t, bystander.Send(hello, true), "0")
}

// wantFailure waits for a call to end in a way that no client takes for success.
func wantFailure(t *testing.T, call *testkit.Stream) {
	t.Helper()
	code := call.Wait().Final().Get("grpc-status")
	if code == "0" || code == "" && (!call.Reset || call.Code == http2.ErrCodeNo) {
		t.Errorf("want a failure, got frames %v ending in %.200q", call.Frames, call.Final())
	}
}

func halfCloseGetsTheWholeReply(t *testing.T, top topology) {
	r := top.start(t)
	part := noiseBytes(10 * kib)
	r.backend.HandleGRPC("/test/Long", func(stream grpc.ServerStream) error {
		count := 0
		err := testkit.EachMessage(stream, func([]byte) error { count++; return nil })
		stream.SetTrailer(metadata.Pairs("x-count", fmt.Sprint(count)))
		for i := 0; i < 100 && err == nil; i++ {
			err = stream.SendMsg(part)
		}
		return err
	})
	peer, fields := r.peer(), testkit.CallFields("/test/Long")
	for _, closed := range []struct {
		call     *testkit.Stream
		messages string
	}{
		{peer.Open(fields, true), "0"},
		{peer.Open(fields, false).Send(nil, true), "0"},
		{peer.Open(fields, false).Send(hello, true), "1"},
		{peer.Open(fields, false).Send(hello, false).Send(hello, false).Send(nil, true), "2"},
	} {
		wantStatus(t, closed.call, "0")
		wantEqual(t, "messages", closed.call.Trailers.Get("x-count"), closed.messages)
		wantEqual(t, "whole reply", bytes.Equal(closed.call.Body, bytes.Repeat(testkit.Message(part), 100)), true)
	}
}

func cancelReachesTheBackend(t *testing.T, top topology) {
	r := top.start(t)
	ended := make(chan error, 1)
	r.backend.HandleGRPC("/test/Silent", func(stream grpc.ServerStream) error {
		<-stream.Context().Done()
		ended <- stream.Context().Err()
		return nil
	})
	for _, halfClosed := range []bool{false, true} {
		for _, drop := range []bool{false, true} {
			peer := r.peer()
			call := peer.Open(testkit.CallFields("/test/Silent"), halfClosed)
			r.waitOpen(1)
			r.waitMetric(1, "open_streams")
			if drop {
				testkit.Check(t, peer.Conn.Close())
			} else {
				call.Cancel()
			}
			if err := testkit.Receive(t, "the backend's context to end", ended); !errors.Is(err, context.Canceled) {
				t.Errorf("the backend's context ended with %v", err)
			}
			r.waitOpen(0)
			r.waitMetric(0, "open_streams")
		}
	}
}

func deadlineIsNeverUnavailable(t *testing.T, top topology) {
	r := top.start(t)
	client := r.grpcClient()
	together(t, 20, 40, func(i int) error {
		ctx, cancel := context.WithTimeout(t.Context(), time.Duration(1+2*i)*time.Millisecond)
		defer cancel()
		wantCode(t, client.Invoke(ctx, testkit.WatchMethod, []byte{}, new([]byte)), codes.DeadlineExceeded)
		return nil
	})
	// This client has no clock of its own, so it sees what the proxy sends.
	// CANCEL is how grpc-go's server ends such a call; clients read it as the deadline.
	call := r.peer().Do(testkit.CallFields(testkit.WatchMethod, "grpc-timeout", "50m"), hello)
	if call.Code != http2.ErrCodeCancel {
		wantStatus(t, call, "4")
	}
	r.waitOpen(0)
}
