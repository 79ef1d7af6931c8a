package limits_test

import (
	"fmt"
	"io"
	"net/http"
	"sync"
	"testing"
	"time"

	"golang.org/x/net/http2"
	"google.golang.org/grpc"

	"github.com/splitproxy/splitproxy/internal/testkit"
	"github.com/splitproxy/splitproxy/internal/testkit/rig"
)

// One event goes to every watch at once, and is many times the budget.
func TestBurstOfRepliesResetsNobodyWhoReads(t *testing.T) {
	rig.Alone(t, rig.BothModes, func(t *testing.T, top rig.Topology) {
		calls, event := testkit.Sized(250, 2000), rig.NoiseBytes(60_000)
		r := top.Start(t, func(r *rig.Rig) {
			// In message mode a message waits whole, however slowly it is sent.
			if !top.Message {
				r.Config.BufferBudget = testkit.Sized(8, 32) * rig.MiB
			}
			r.Config.MaxMessageSize, r.Config.MessageBudget = rig.MiB, testkit.Sized(10, 16)*rig.MiB
		})
		var gathered sync.WaitGroup
		gathered.Add(calls)
		r.Backend.HandleGRPC("/test/Event", func(stream grpc.ServerStream) error {
			gathered.Done()
			gathered.Wait()
			return stream.SendMsg(event)
		})
		peer, watches := r.Peer(), make([]*testkit.Stream, calls)
		for i := range watches {
			watches[i] = peer.Open(testkit.CallFields("/test/Event"), true)
		}
		for _, watch := range watches {
			if watch.Wait(); watch.Final().Get("grpc-status") != "0" || len(watch.Body) != len(testkit.Message(event)) {
				t.Fatalf("a watch got %d bytes, %q and reset code %v", len(watch.Body), watch.Final(), watch.Code)
			}
		}
		rig.WantEqual(t, "refusals", r.Metric("refusals_total"), 0)
	})
}

func TestTheDefaultBudgetHasRoomForManyStalledStreams(t *testing.T) {
	rig.Over(t, rig.BothModes, func(t *testing.T, top rig.Topology) {
		r := top.Start(t)
		peer := r.Peer(http2.Setting{ID: http2.SettingInitialWindowSize, Val: 0})
		calls, sent := r.OpenEndless(peer, 1000)
		for _, call := range calls {
			call.WaitHeaders()
		}
		rig.Settled(t, sent.Load)
		peer.Sync()
		// Short of the least limit that the budget can have here, nobody will be evicted.
		rig.WantAtMost(t, "MiB held", r.Metric("buffered_bytes")/rig.MiB, 188)
		rig.WantEqual(t, "refusals", r.Metric("refusals_total"), 0)
		rig.WantEqual(t, "open streams", r.Metric("open_streams"), len(calls))
	})
}

func TestSilentUploadGivesWayAndAQuietStreamDoesNot(t *testing.T) {
	t.Parallel()
	r := rig.FrameMode.Start(t, func(r *rig.Rig) { r.Config.MaxWebRequests = 5 })
	peer, socket, events := r.Peer(), r.OpenSocket(r.Web), r.Feed("/events", "text/event-stream")
	watch := peer.Open(testkit.WebFields("GET", "/events"), true).WaitHeaders()
	var uploads []*testkit.Stream
	for range 3 {
		uploads = append(uploads, peer.Open(testkit.WebFields("POST", testkit.EchoPath), false))
	}
	uploads[0].Send([]byte("still here"), false)
	peer.Sync()
	testkit.Eventually(t, "a page to be served", func() bool {
		return peer.Do(testkit.WebFields("GET", "/healthz"), nil).Headers.Get(":status") == "200"
	})
	rig.WantEqual(t, "status of the longest silent", uploads[1].Wait().Headers.Get(":status"), "408")
	rig.WantText(t, string(uploads[1].Body), "MAX_WEB_REQUESTS")
	rig.WantEqual(t, "echo", string(uploads[0].Send(nil, true).Wait().Body), "still here")
	events <- "event"
	watch.WaitBody(len("event"))
	rig.WantSocketEcho(t, socket)
}

func TestCallInsideAMessageGivesWayAndOneBetweenMessagesDoesNot(t *testing.T) {
	rig.Over(t, rig.BothModes, func(t *testing.T, top rig.Topology) {
		r := top.Start(t, func(r *rig.Rig) { r.Config.MaxCalls = 2 })
		r.Backend.HandleGRPC("/test/Collect", func(stream grpc.ServerStream) error {
			return testkit.EachMessage(stream, func([]byte) error { return nil })
		})
		peer := r.Peer()
		resting := peer.Open(testkit.CallFields("/test/Collect"), false).Send(rig.Hello, false)
		stalled := peer.Open(testkit.CallFields("/test/Collect"), false).Send(rig.Hello[:7], false)
		testkit.Eventually(t, "a call to be served", func() bool {
			return peer.Do(testkit.CallFields(testkit.EchoMethod), rig.Hello).Final().Get("grpc-status") == "0"
		})
		rig.WantStatus(t, stalled, "8")
		rig.WantStatus(t, resting.Send(nil, true), "0")
	})
}

func TestStalledConnectionGivesWayToOneWithARequest(t *testing.T) {
	t.Parallel()
	for name, stall := range map[string]func(*testing.T, *rig.Rig){
		"preface":     func(_ *testing.T, r *rig.Rig) { r.Peer() },
		"half a head": func(_ *testing.T, r *rig.Rig) { r.Wire(r.Web).Send(rig.GetHead) },
		"http1 upload": func(_ *testing.T, r *rig.Rig) {
			r.Wire(r.Web).Send("POST /echo HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\n")
		},
		"http2 upload": func(_ *testing.T, r *rig.Rig) { r.Peer().Open(testkit.WebFields("POST", testkit.EchoPath), false) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := rig.FrameMode.Start(t, func(r *rig.Rig) { r.Config.MaxConnections, r.Config.HeaderTimeout = 2, testkit.Patience*2 })
			watcher := r.Peer()
			watch := watcher.Open(testkit.CallFields(testkit.EchoMethod), false).Send(rig.Hello, false).WaitBody(len(rig.Hello))
			stall(t, r)
			testkit.Eventually(t, "a page to be served", func() bool {
				conn := r.Dial(r.Main)
				defer func() { _ = conn.Close() }()
				_, _ = io.WriteString(conn, rig.RawGet("/"))
				status := make([]byte, len("HTTP/1.1 200"))
				_, _ = io.ReadFull(conn, status)
				return string(status) == "HTTP/1.1 200"
			})
			rig.WantStatus(t, watch.Send(nil, true), "0")
		})
	}
}

// grpc-go sends no headers before its first message, which may be hours away.
func TestUnansweredWatchKeepsItsConnection(t *testing.T) {
	rig.OverInBubbles(t, rig.BothModes, func(t *testing.T, top rig.Topology) {
		r := top.Start(t, func(r *rig.Rig) { r.Config.MaxConnections = 1 })
		r.Backend.HandleGRPC("/test/Collect", func(stream grpc.ServerStream) error {
			return testkit.EachMessage(stream, func([]byte) error { return nil })
		})
		watch := r.Peer().Open(testkit.CallFields("/test/Collect"), false).Send(rig.Hello, false)
		time.Sleep(time.Minute)
		rig.WantEqual(t, "status of a newcomer", rig.Exchange(t, r.Dial(r.Main), rig.RawGet("/")).StatusCode, 503)
		rig.WantStatus(t, watch.Send(nil, true), "0")
	})
}

func TestStuckGRPCServerStopsNoPages(t *testing.T) {
	t.Parallel()
	r := rig.FrameMode.Start(t, rig.ScriptedBackend, func(r *rig.Rig) { r.Config.BufferBudget = 4 * rig.MiB })
	peer := r.Peer()
	peer.Open(testkit.CallFields("/test/First"), true)
	backend := r.BackendPeer()
	rig.AcceptCall(backend)
	backend.Sync() // its last read

	// Each page needs a new connection, and so must wait as the calls do.
	r.Backend.HandleWeb("/healthz", func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Connection", "close") })
	large := rig.Incompressible(8 * rig.KiB)
	for i := range 2000 {
		if call := peer.Open(testkit.CallFields("/test/Call", "x-large", large), true); i < 1500 && i%20 != 0 {
			call.Cancel()
		}
		if i%100 == 99 {
			got := r.Peer().Do(testkit.WebFields("GET", "/healthz", "cookie", large), nil)
			rig.WantEqual(t, fmt.Sprint("status after call ", i), got.Headers.Get(":status"), "200")
			peer.Sync()
		}
	}
}

// Nothing but the kernel's queue shows that this reader moves.
func TestSlowDownloadOutlivesAStalledOne(t *testing.T) {
	needsLinux(t)
	const budget = 4 * rig.MiB // whose ceiling leaves room for a few that are charged late
	r := rig.FrameMode.Start(t, func(r *rig.Rig) { r.Config.BufferBudget = budget })
	r.Backend.HandleWeb("/large", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.Copy(w, rig.Noise(64*rig.MiB)) })
	slow := r.DialNarrow(r.Web)
	rig.AskForLarge(t, slow)
	last := time.Now()
	read := func() { // at 100 KiB a second, however often it is called
		for ; time.Since(last) > 0; last = last.Add(40 * time.Millisecond) {
			_, err := io.CopyN(io.Discard, slow, 4*rig.KiB)
			testkit.Check(t, err)
		}
	}
	testkit.Eventually(t, "a stalled download to be evicted", func() bool {
		if read(); r.Metric("buffered_bytes") < budget {
			for range 4 {
				rig.AskForLarge(t, r.DialNarrow(r.Web))
			}
		}
		return r.Metric("refusals_total", "limit=buffer_budget") > 0
	})
	testkit.Check(t, slow.SetDeadline(time.Now().Add(testkit.Patience)))
	_, err := io.CopyN(io.Discard, slow, 2*rig.MiB)
	testkit.Check(t, err)
}
