package proxy_test

import (
	"testing"

	"github.com/splitproxy/splitproxy/internal/testkit"
)

func TestRule5AcknowledgementsGetNoAnswer(t *testing.T) {
	t.Parallel()
	peer := frameMode.start(t).peer()
	testkit.Check(t, peer.WriteSettingsAck())
	testkit.Check(t, peer.WritePing(true, [8]byte{}))
	wantEqual(t, "target", decodeSeen(t, exchange(t, peer.Conn, rawGet("/crossed")).body).Target, "/crossed")
}

// These frames were on their way when the reset of rule 4 was sent.
func TestRule5FramesThatCrossOurResetGetNoAnswer(t *testing.T) {
	t.Parallel()
	peer := frameMode.start(t).peer()
	call := peer.Open(testkit.CallFields(testkit.FailMethod), false)
	peer.Until("a reset", func() bool { return call.Reset })
	testkit.Check(t, peer.WriteData(call.ID, false, hello))
	call.SendHeaders(testkit.Fields{"x-late", "trailer"}, true)
	wantEqual(t, "target", decodeSeen(t, exchange(t, peer.Conn, rawGet("/crossed")).body).Target, "/crossed")
}

// A web request makes us forget the call, with no reset that would tell the client.
func TestRule5DataAfterAWebRequestGetsNoAnswer(t *testing.T) {
	t.Parallel()
	peer := frameMode.start(t).peer()
	call := peer.Open(testkit.CallFields(testkit.FailMethod), false)
	wantStatus(t, call, "5")
	wantCrossing(t, peer)
	testkit.Check(t, peer.WriteData(call.ID, true, hello))
	wantCrossing(t, peer)
}
