package proxy_test

import (
	"io"
	"net/http"
	"testing"
	"time"

	"golang.org/x/net/http2"

	"github.com/splitproxy/splitproxy/internal/testkit"
)

func TestUnfinishedInputSharesTheBufferBudget(t *testing.T) {
	t.Parallel()
	for name, leave := range map[string]func(*testing.T, *rig){
		"http1 headers": func(_ *testing.T, r *rig) { r.wire(r.web).send(getHead + "Cookie: " + padding(32*kib)) },
		"pipelined request": func(_ *testing.T, r *rig) {
			r.wire(r.web).send(rawGet(testkit.WatchPath) + rawGet("/", "Cookie: "+padding(5*kib)))
		},
		"http2 headers": func(t *testing.T, r *rig) {
			testkit.Check(t, r.peer().WriteHeaders(http2.HeadersFrameParam{StreamID: 1, BlockFragment: make([]byte, 16*kib)}))
		},
		"part of a frame": func(t *testing.T, r *rig) {
			peer, conn := r.burstPeer()
			call := peer.Open(testkit.CallFields(testkit.EchoMethod), false)
			write(t, conn, conn.gather(func() { call.Send(make([]byte, 10*kib), true) })[:5*kib])
		},
	} {
		t.Run(name, func(t *testing.T) {
			const budget = 256 * kib
			r := frameMode.start(t, withBudget(budget), func(r *rig) { r.config.HeaderTimeout = time.Hour })
			for range 20 {
				leave(t, r)
			}
			testkit.Eventually(t, "the oldest to give way", func() bool {
				return r.metric("refusals_total", "limit=buffer_budget") > 0 && r.metric("buffered_bytes") <= budget
			})
			r.wantServing()
		})
	}
}

func TestUnreadHTTP1ReplyIsCharged(t *testing.T) {
	t.Parallel()
	r := frameMode.start(t)
	r.backend.HandleWeb("/large", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.Copy(w, noise(64*mib)) })
	askForLarge(t, r.dialNarrow(r.web))
	testkit.Eventually(t, "the reply to be charged", func() bool { return r.metric("buffered_bytes") > 0 })
}

// The backend has yet to state its limits, so the call cannot leave.
func TestBodyOfAWaitingCallIsCharged(t *testing.T) {
	t.Parallel()
	r := frameMode.start(t, scriptedBackend)
	peer := r.peer()
	peer.Open(testkit.CallFields("/test/First"), true)
	peer.Open(testkit.CallFields("/test/Call"), false).Send(make([]byte, 40*kib), false)
	peer.Sync()
	peer.Sync() // the first ack may leave while the read buffer is still charged
	wantAtMost(t, "bytes that are not charged", 40*kib-r.metric("buffered_bytes"), 0)
}

func TestAnsweredStreamThatItsClientDoesNotEndIsCharged(t *testing.T) {
	t.Parallel()
	r := frameMode.start(t)
	peer := r.peer()
	// The charge lasts a second, which a busy machine may miss.
	testkit.Eventually(t, "a stream to be charged", func() bool {
		wantStatus(t, peer.Open(testkit.CallFields(testkit.FailMethod), false), "5")
		return r.metric("buffered_bytes") > 0
	})
}

func TestDataPastAStreamsWindowIsRefused(t *testing.T) {
	t.Parallel()
	peer := frameMode.start(t, scriptedBackend).peer()
	peer.Open(testkit.CallFields("/test/First"), true)
	call := peer.Open(testkit.CallFields("/test/Call"), false)
	call.Send(make([]byte, call.Window()), false)
	testkit.Check(t, peer.WriteData(call.ID, false, []byte{0}))
	peer.Sync()
	wantEqual(t, "reset code", call.Code, http2.ErrCodeFlowControl)
}
