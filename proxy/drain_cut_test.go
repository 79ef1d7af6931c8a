package proxy_test

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/splitproxy/splitproxy/internal/testkit"
)

// cutShort runs a Shutdown whose time is already up.
func (r *rig) cutShort() {
	r.t.Helper()
	now, cancel := context.WithCancel(r.t.Context())
	cancel()
	if err := testkit.Receive(r.t, "Shutdown", r.shutdown(now)); !errors.Is(err, context.Canceled) {
		r.t.Errorf("Shutdown returned %v, want its context's error", err)
	}
}

// wantCutByShutdown takes the error of a grpc-go client. That reports
// REFUSED_STREAM as UNAVAILABLE too, but it says that the call did not run.
func wantCutByShutdown(t *testing.T, err error) {
	t.Helper()
	wantCode(t, err, codes.Unavailable)
	if text := status.Convert(err).Message(); strings.Contains(text, "REFUSED_STREAM") || strings.Contains(text, "backend") {
		t.Errorf("a call that the shutdown cut ended with %q", text)
	}
}

func (r *rig) wantNoBackendBlamed() {
	r.t.Helper()
	wantList(r.t, "lines about the backend", r.logLines("the connection to the backend failed"))
}

func discardMessages(call grpc.ClientStream) error {
	return testkit.EachMessage(call, func([]byte) error { return nil })
}

func TestShutdownEndsBusyStreamsAsUnavailable(t *testing.T) {
	for name, size := range map[string]int{"small messages": 1000, "large messages": 300_000} {
		t.Run(name, func(t *testing.T) {
			over(t, ruleTopologies, func(t *testing.T, top topology) {
				const streams = 20
				r := top.start(t)
				message := noiseBytes(size)
				r.backend.HandleGRPC("/test/Busy", func(stream grpc.ServerStream) (err error) {
					for err == nil {
						err = stream.SendMsg(message)
					}
					return err
				})
				client := r.grpcClient()
				var readers sync.WaitGroup
				t.Cleanup(readers.Wait)
				for range streams {
					call := openCall(testkit.Context(t), t, client, "/test/Busy")
					testkit.Check(t, call.RecvMsg(new([]byte)))
					readers.Go(func() {
						wantCutByShutdown(t, testkit.EachMessage(call, func(got []byte) error {
							wantEqual(t, "a message is intact", string(got) == string(message), true)
							return nil
						}))
					})
				}
				r.cutShort()
				readers.Wait()
				r.waitMetric(streams, "requests_total", "result=Unavailable")
				r.wantNoBackendBlamed()
			})
		})
	}
}

// The rest of this message never comes, so no status can follow it.
func TestShutdownEndsACallInsideAMessageAsUnavailable(t *testing.T) {
	over(t, ruleTopologies, func(t *testing.T, top topology) {
		r := top.start(t, scriptedBackend)
		client := r.grpcClient()
		call := openCall(testkit.Context(t), t, client, "/test/Call")
		backend := r.backendPeer()
		acceptCall(backend).SendHeaders(replyFields, false).Send([]byte(string(hello)+string(hello[:7])), false)
		testkit.Check(t, call.RecvMsg(new([]byte)))
		quiet := openCall(testkit.Context(t), t, client, "/test/Quiet")
		acceptCall(backend)

		r.cutShort()
		wantCutByShutdown(t, discardMessages(call))
		wantCutByShutdown(t, discardMessages(quiet))
		r.wantNoBackendBlamed()
	})
}

func TestShutdownEndsACallThatIsNotReadAsUnavailable(t *testing.T) {
	over(t, bothModes, func(t *testing.T, top topology) {
		r := top.start(t)
		call := openCall(testkit.Context(t), t, r.grpcClient(grpc.WithStaticStreamWindowSize(64*kib)), testkit.EndlessMethod)
		testkit.Check(t, call.RecvMsg(new([]byte)))
		testkit.Eventually(t, "the reply to stall", func() bool { return r.metric("buffered_bytes") > 16*kib })
		r.cutShort()
		wantCutByShutdown(t, discardMessages(call))
	})
}

func TestShutdownIsReportedAsAShutdown(t *testing.T) {
	over(t, bothModes, func(t *testing.T, top topology) {
		r := top.start(t, translating())
		peer := r.peer()
		answered := peer.Open(testkit.CallFields(testkit.WatchMethod), true).WaitHeaders()
		unanswered := peer.Open(testkit.CallFields(testkit.EchoMethod), false)
		translated := peer.Open(testkit.WebFields("POST", testkit.WatchMethod, "content-type", "application/grpc-web+proto"), false).Send(hello, true).WaitHeaders()
		r.waitOpen(3)
		r.cutShort()
		for _, call := range []*testkit.Stream{answered, unanswered} {
			wantStatus(t, call, "14")
			wantText(t, call.Final().Get("grpc-message"), "splitproxy: ", "shutting down")
		}
		// A broken transfer is as true an end for gRPC-Web as a status.
		if trailers := string(translated.Wait().Body); translated.Ended {
			wantText(t, strings.ReplaceAll(trailers, ": ", ":"), "grpc-status:14", "shutting down")
		}
		r.wantNoBackendBlamed()
	})
}
