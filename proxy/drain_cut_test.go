package proxy_test

import (
	"context"
	"errors"
	"strings"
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

func discardMessages(call grpc.ClientStream) error {
	return testkit.EachMessage(call, func([]byte) error { return nil })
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
