package proxy_test

import (
	"context"
	"testing"

	"golang.org/x/net/http2"

	"github.com/splitproxy/splitproxy/internal/testkit"
)

// cutCall is a call whose reply is inside a message when the drain's time is up.
// Its connections close by the clock, so a write on them may fail.
type cutCall struct {
	*rig
	client, server *testkit.Peer
	conn           *burstConn
	call, reply    *testkit.Stream
}

const sentBeforeTheCut = 7

// beginCut returns once another call has been ended, which shows the cut in force.
func beginCut(t *testing.T) cutCall {
	t.Helper()
	c := cutCall{rig: frameMode.start(t, scriptedBackend)}
	c.client, c.conn = c.burstPeer()
	c.call = c.client.Open(testkit.CallFields("/test/Call"), true)
	c.server = c.backendPeer()
	c.reply = acceptCall(c.server).SendHeaders(replyFields, false).Send(hello[:sentBeforeTheCut], false)
	c.call.WaitBody(sentBeforeTheCut)
	c.client.Open(testkit.CallFields("/test/Other"), true)
	other := acceptCall(c.server).SendHeaders(replyFields, false)

	now, cancel := context.WithCancel(t.Context())
	cancel()
	stopped := c.shutdown(now)
	t.Cleanup(func() { _ = testkit.Receive(t, "Shutdown", stopped) })
	testkit.Eventually(t, "the other call to end", func() bool {
		_ = c.server.WriteData(other.ID, false, hello)
		return c.metric("requests_total") > 0
	})
	return c
}

func TestShutdownLetsACallFinishItsMessage(t *testing.T) {
	t.Parallel()
	// A busy machine may use up the 200 ms, and then it takes another try.
	for range 5 {
		c := beginCut(t)
		_ = c.server.WriteData(c.reply.ID, false, []byte(string(hello[sentBeforeTheCut:])+string(hello)))
		if _ = c.client.UntilClosed(); c.call.Ended {
			wantStatus(t, c.call, "14")
			wantEqual(t, "messages", string(c.call.Body), string(hello))
			return
		}
	}
	t.Error("the call never got its status")
}

// gRPC clients would read it as INTERNAL.
func TestShutdownPassesNoStatusInsideAMessage(t *testing.T) {
	t.Parallel()
	c := beginCut(t)
	trailers := c.server.Encode(testkit.Fields{"grpc-status", "14"})
	_ = c.server.WriteHeaders(http2.HeadersFrameParam{StreamID: c.reply.ID, BlockFragment: trailers, EndHeaders: true, EndStream: true})
	_ = c.client.UntilClosed()
	wantEqual(t, "ended before its connection", c.call.Ended || c.call.Reset, false)
}

func TestShutdownStartsNothingOnceItsTimeIsUp(t *testing.T) {
	t.Parallel()
	c := beginCut(t)
	var request *testkit.Stream
	newWire(c.conn).send(c.conn.gather(func() { request = c.client.Open(testkit.WebFields("GET", "/"), true) }))
	if _ = c.client.UntilClosed(); request.Ended {
		wantText(t, string(request.Body), "splitproxy: ", "shutting down")
		wantEqual(t, "status", request.Headers.Get(":status"), "503")
	}
	wantEqual(t, "requests at the backend", c.backend.Counts().Requests, 0)
}
