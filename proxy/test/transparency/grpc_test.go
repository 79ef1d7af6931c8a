package transparency_test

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
	"github.com/splitproxy/splitproxy/internal/testkit/rig"
)

func TestImmediateErrorIsOneFrame(t *testing.T) {
	rig.Over(t, rig.Topologies, func(t *testing.T, top rig.Topology) {
		peer := top.Start(t).Peer()
		batch := make([]*testkit.Stream, 100)
		for range top.Repeats(10_000) / len(batch) {
			for i := range batch {
				batch[i] = peer.Open(testkit.CallFields(testkit.FailMethod), false).Send(rig.Hello, true)
			}
			for _, call := range batch {
				rig.WantStatus(t, call, "5")
			}
			peer.Sync()
			for _, call := range batch {
				rig.WantList(t, "frames", call.Frames, http2.FrameHeaders)
			}
		}
	})
}

func TestHeadersPassWithoutAMessage(t *testing.T) {
	rig.Over(t, rig.Topologies, func(t *testing.T, top rig.Topology) {
		call := top.Start(t).Peer().Open(testkit.CallFields(testkit.WatchMethod), false).WaitHeaders()
		rig.WantEqual(t, "status", call.Headers.Get(":status"), "200")
		rig.WantEqual(t, "ended", call.Ended, false)
	})
}

var repeatedFields = testkit.Fields{"x-z", "2", "x-a", "1", "x-z", "1", "x-empty", "", "x-z", "2", "x-key-bin", "AAH/"}

// relayFields makes one call that has repeatedFields in all three header lists,
// and returns each list as it was sent and as it arrived.
func relayFields(t *testing.T, top rig.Topology) (sent, arrived [3]testkit.Fields) {
	r := top.Start(t, rig.ScriptedBackend)
	sent = [3]testkit.Fields{
		slices.Concat(testkit.CallFields("/test/Call", "user-agent", "argocd/3.5", "grpc-timeout", "1H"), repeatedFields),
		slices.Concat(rig.ReplyFields, repeatedFields),
		slices.Concat(testkit.Fields{"grpc-status", "9", "grpc-message", "caf%C3%A9 100%25"}, repeatedFields),
	}
	call := r.Peer().Open(sent[0], true)
	received := rig.AcceptCall(r.BackendPeer())
	received.SendHeaders(sent[1], false).Send(rig.Hello, false).SendHeaders(sent[2], true)
	return sent, [3]testkit.Fields{received.Headers, call.Wait().Headers, call.Trailers}
}

func TestMetadataArrives(t *testing.T) {
	rig.Over(t, rig.Topologies, func(t *testing.T, top rig.Topology) {
		sent, arrived := relayFields(t, top)
		if top.BackendTLS {
			sent[0] = sent[0].With(":scheme", "https")
		}
		for list, fields := range sent {
			for field := range slices.Chunk(fields, 2) {
				name := field[0]
				if name == "grpc-timeout" && top.Message {
					// Message mode sends the time that remains, here in milliseconds.
					left, err := time.ParseDuration(arrived[list].Get(name) + "s")
					testkit.Check(t, err)
					rig.WantEqual(t, name, left.Round(2*testkit.Patience), time.Hour)
					continue
				}
				rig.WantList(t, name, arrived[list].Values(name), fields.Values(name)...)
			}
		}
	})
}

func TestFieldsKeepTheirOrder(t *testing.T) {
	rig.Over(t, rig.Topologies, func(t *testing.T, top rig.Topology) {
		sent, arrived := relayFields(t, top)
		compared := func(fields testkit.Fields) (kept testkit.Fields) {
			for field := range slices.Chunk(fields, 2) {
				name := field[0]
				added := strings.HasPrefix(name, "x-forwarded-") || name == "x-real-ip"
				rewritten := top.Message && name == "grpc-timeout"
				if !added && !rewritten {
					kept = append(kept, field...)
				}
			}
			return kept
		}
		for list, fields := range arrived {
			if list == 0 && top.BackendTLS {
				fields = fields.With(":scheme", "http") // the scheme may be the hop's own
			}
			rig.WantList(t, "fields", compared(fields), compared(sent[list])...)
		}
	})
}

// The peer's decoder has no table, so an index into one fails the read.
func TestHeaderTableSizeZeroIsObeyed(t *testing.T) {
	rig.Over(t, rig.Topologies, func(t *testing.T, top rig.Topology) {
		peer := top.Start(t).Peer(http2.Setting{ID: http2.SettingHeaderTableSize, Val: 0})
		for range 3 {
			rig.WantEcho(t, peer)
			rig.WantStatus(t, peer.Do(testkit.CallFields(testkit.FailMethod), rig.Hello), "5")
			rig.WantEqual(t, "content type", peer.Do(testkit.WebFields("GET", "/"), nil).Headers.Get("content-type"), "application/json")
		}
	})
}

func TestGzipPasses(t *testing.T) {
	rig.Over(t, rig.Topologies, func(t *testing.T, top rig.Topology) {
		sent := bytes.Repeat([]byte("squeeze "), 10_000)
		var got []byte
		testkit.Check(t, top.Start(t).GRPCClient().Invoke(testkit.Context(t), testkit.EchoMethod, sent, &got, grpc.UseCompressor(gzip.Name)))
		rig.WantEqual(t, "echo", string(got), string(sent))
	})
}

func TestAnyEncodingPasses(t *testing.T) {
	rig.Over(t, rig.Topologies, func(t *testing.T, top rig.Topology) {
		if top.Message {
			t.Skip("message mode can measure only gzip")
		}
		r := top.Start(t, rig.ScriptedBackend)
		compressed := append([]byte{1}, rig.Hello[1:]...)
		call := r.Peer().Open(testkit.CallFields("/test/Call", "grpc-encoding", "homemade"), false).Send(compressed, true)
		received := rig.AcceptCall(r.BackendPeer()).Wait()
		received.SendHeaders(rig.ReplyFields.With("grpc-encoding", received.Headers.Get("grpc-encoding")), false)
		received.Send(received.Body, false).SendHeaders(rig.OKTrailers, true)
		rig.WantStatus(t, call, "0")
		rig.WantEqual(t, "encoding", call.Headers.Get("grpc-encoding"), "homemade")
		rig.WantEqual(t, "echo", string(call.Body), string(compressed))
	})
}

func TestLargeMetadataIsIntact(t *testing.T) {
	rig.Over(t, rig.Topologies, func(t *testing.T, top rig.Topology) {
		r := top.Start(t)
		r.Backend.HandleGRPC("/test/Mirror", func(stream grpc.ServerStream) error {
			large := metadata.MD{"x-large": metadata.ValueFromIncomingContext(stream.Context(), "x-large")}
			stream.SetTrailer(large)
			return stream.SendHeader(large)
		})
		large := rig.Padding(100 * rig.KiB)
		call := r.Peer().Do(testkit.CallFields("/test/Mirror", "x-large", large), nil)
		rig.WantStatus(t, call, "0")
		rig.WantEqual(t, "header", call.Headers.Get("x-large"), large)
		rig.WantEqual(t, "trailer", call.Trailers.Get("x-large"), large)
	})
}

func TestOversizedMetadataFailsAlone(t *testing.T) {
	rig.Over(t, rig.Topologies, func(t *testing.T, top rig.Topology) {
		r := top.Start(t)
		oversized := rig.Padding(300 * rig.KiB)
		r.Backend.HandleGRPC("/test/Header", func(stream grpc.ServerStream) error {
			return stream.SendHeader(metadata.Pairs("x-large", oversized))
		})
		r.Backend.HandleGRPC("/test/Trailer", func(stream grpc.ServerStream) error {
			stream.SetTrailer(metadata.Pairs("x-large", oversized))
			return stream.SendMsg([]byte("hello"))
		})
		peer := r.Peer()
		bystander := peer.Open(testkit.CallFields(testkit.EchoMethod), false).Send(rig.Hello, false).WaitBody(len(rig.Hello))

		refused := peer.Do(testkit.CallFields(testkit.EchoMethod, "x-large", oversized), nil)
		rig.WantStatus(t, refused, "8")
		rig.WantText(t, refused.Final().Get("grpc-message"), "splitproxy: ", "header")
		rig.WantFailure(t, peer.Do(testkit.CallFields("/test/Header"), nil))
		rig.WantFailure(t, peer.Do(testkit.CallFields("/test/Trailer"), nil))
		rig.WantStatus(t, bystander.Send(rig.Hello, true), "0")
	})
}

func TestHalfCloseGetsTheWholeReply(t *testing.T) {
	rig.Over(t, rig.Topologies, func(t *testing.T, top rig.Topology) {
		r := top.Start(t)
		part := rig.NoiseBytes(10 * rig.KiB)
		r.Backend.HandleGRPC("/test/Long", func(stream grpc.ServerStream) error {
			count := 0
			err := testkit.EachMessage(stream, func([]byte) error { count++; return nil })
			stream.SetTrailer(metadata.Pairs("x-count", fmt.Sprint(count)))
			for i := 0; i < 100 && err == nil; i++ {
				err = stream.SendMsg(part)
			}
			return err
		})
		peer, fields := r.Peer(), testkit.CallFields("/test/Long")
		for _, closed := range []struct {
			call     *testkit.Stream
			messages string
		}{
			{peer.Open(fields, true), "0"},
			{peer.Open(fields, false).Send(nil, true), "0"},
			{peer.Open(fields, false).Send(rig.Hello, true), "1"},
			{peer.Open(fields, false).Send(rig.Hello, false).Send(rig.Hello, false).Send(nil, true), "2"},
		} {
			rig.WantStatus(t, closed.call, "0")
			rig.WantEqual(t, "messages", closed.call.Trailers.Get("x-count"), closed.messages)
			rig.WantEqual(t, "whole reply", bytes.Equal(closed.call.Body, bytes.Repeat(testkit.Message(part), 100)), true)
		}
	})
}

func TestCancelReachesTheBackend(t *testing.T) {
	rig.Over(t, rig.Topologies, func(t *testing.T, top rig.Topology) {
		r := top.Start(t)
		ended := make(chan error, 1)
		r.Backend.HandleGRPC("/test/Silent", func(stream grpc.ServerStream) error {
			<-stream.Context().Done()
			ended <- stream.Context().Err()
			return nil
		})
		for _, halfClosed := range []bool{false, true} {
			for _, drop := range []bool{false, true} {
				peer := r.Peer()
				call := peer.Open(testkit.CallFields("/test/Silent"), halfClosed)
				r.WaitOpen(1)
				r.WaitMetric(1, "open_streams")
				if drop {
					testkit.Check(t, peer.Conn.Close())
				} else {
					call.Cancel()
				}
				if err := testkit.Receive(t, "the backend's context to end", ended); !errors.Is(err, context.Canceled) {
					t.Errorf("the backend's context ended with %v", err)
				}
				r.WaitOpen(0)
				r.WaitMetric(0, "open_streams")
			}
		}
	})
}

func TestDeadlineIsNeverUnavailable(t *testing.T) {
	rig.Over(t, rig.Topologies, func(t *testing.T, top rig.Topology) {
		r := top.Start(t)
		client := r.GRPCClient()
		rig.Together(t, 20, 40, func(i int) error {
			ctx, cancel := context.WithTimeout(t.Context(), time.Duration(1+2*i)*time.Millisecond)
			defer cancel()
			rig.WantCode(t, client.Invoke(ctx, testkit.WatchMethod, []byte{}, new([]byte)), codes.DeadlineExceeded)
			return nil
		})
		// This client has no clock of its own, so it sees what the proxy sends.
		// CANCEL is how grpc-go's server ends such a call; clients read it as the deadline.
		call := r.Peer().Do(testkit.CallFields(testkit.WatchMethod, "grpc-timeout", "50m"), rig.Hello)
		if call.Code != http2.ErrCodeCancel {
			rig.WantStatus(t, call, "4")
		}
		r.WaitOpen(0)
	})
}
