package limits_test

import (
	"net/http"
	"slices"
	"testing"
	"time"

	"golang.org/x/net/http2"
	"google.golang.org/grpc"

	"github.com/splitproxy/splitproxy/internal/testkit"
	"github.com/splitproxy/splitproxy/internal/testkit/rig"
)

func withBudget(size int) func(*rig.Rig) { return func(r *rig.Rig) { r.Config.BufferBudget = size } }

// overspend stalls replies until the budget has reset the first of them, and
// then takes them all away.
func overspend(t *testing.T, r *rig.Rig) {
	t.Helper()
	peer := r.Peer(http2.Setting{ID: http2.SettingInitialWindowSize, Val: 0})
	calls, sent := r.OpenEndless(peer, 1)
	rig.Settled(t, sent.Load)
	for range 2 * r.Config.BufferBudget / (64 * rig.KiB) {
		peer.Open(testkit.CallFields("/test/Endless"), true).WaitHeaders()
	}
	rig.WantEqual(t, "reset code", calls[0].Wait().Code, http2.ErrCodeEnhanceYourCalm)
	testkit.Check(t, peer.Conn.Close())
}

func TestConstantChargeDoesNotLookStalled(t *testing.T) {
	t.Parallel()
	large := rig.Incompressible(100 * rig.KiB)
	events := func(protocols *http.Protocols) func(*testing.T, *rig.Rig) func() {
		return func(t *testing.T, r *rig.Rig) func() {
			chunks := r.Feed("/events", "text/event-stream")
			response := r.WebClient(t, r.Web, protocols).Open("GET", "/events", nil, "Cookie", large)
			return func() {
				chunks <- "alive"
				rig.WantNext(t, response.Body, "alive")
			}
		}
	}
	tests := rig.SideBySide{T: t}
	defer tests.Wait()
	// Each opens something healthy, and returns the function that checks on it.
	for name, begin := range map[string]func(*testing.T, *rig.Rig) (check func()){
		"http1 events": events(nil),
		"http2 events": events(rig.OnlyHTTP2()),
		"http1 upload": func(t *testing.T, r *rig.Rig) func() {
			conn := r.Dial(r.Main)
			rig.Write(t, conn, "POST /echo HTTP/1.1\r\nHost: app.test\r\nCookie: "+large+"\r\nContent-Length: 5\r\n\r\nal")
			r.WaitOpen(1)
			return func() { rig.WantEqual(t, "echo", rig.Exchange(t, conn, "ive").Body, "alive") }
		},
		"websocket": func(_ *testing.T, r *rig.Rig) func() {
			socket := r.Peer().Open(rig.ConnectFields(testkit.SocketPath, "cookie", large), false).WaitHeaders()
			return func() { socket.Send([]byte(rig.ClientHello), false).WaitBody(len(rig.ServerHello)) }
		},
		"unanswered call": func(t *testing.T, r *rig.Rig) func() {
			call := r.Peer().Open(testkit.CallFields(testkit.EchoMethod, "x-large", large), false)
			r.WaitOpen(1)
			return func() { rig.WantStatus(t, call.Send(rig.Hello, true), "0") }
		},
		"half a frame": func(t *testing.T, r *rig.Rig) func() {
			peer, conn := r.BurstPeer()
			call := peer.Open(testkit.CallFields(testkit.EchoMethod), false)
			frame := conn.Gather(func() { call.Send(testkit.Message(rig.NoiseBytes(10*rig.KiB)), true) })
			rig.Write(t, conn, frame[:5*rig.KiB])
			r.WaitOpen(1)
			return func() {
				rig.Write(t, conn, frame[5*rig.KiB:])
				rig.WantStatus(t, call, "0")
			}
		},
	} {
		tests.Run(name, func(t *testing.T) {
			r := rig.FrameMode.Start(t, withBudget(rig.MiB))
			check := begin(t, r)
			overspend(t, r)
			check()
		})
	}
}

// These calls wait for a backend that has yet to state its limits, so nothing
// can take their headers off our hands.
func TestConstantChargesDecideAdmission(t *testing.T) {
	t.Parallel()
	r := rig.FrameMode.Start(t, rig.ScriptedBackend, withBudget(256*rig.KiB))
	peer := r.Peer()
	peer.Open(testkit.CallFields("/test/First"), true)
	var calls []*testkit.Stream
	for range 8 {
		calls = append(calls, peer.Open(testkit.CallFields("/test/Call", "x-large", rig.Incompressible(60*rig.KiB)), true))
		peer.Sync()
	}
	oldest, newest := calls[0], calls[len(calls)-1]
	if oldest.Ended || oldest.Reset {
		t.Fatalf("a call that had been admitted was ended: %q %v", oldest.Final(), oldest.Code)
	}
	rig.WantStatus(t, newest, "8")
	rig.WantText(t, newest.Final().Get("grpc-message"), "splitproxy: ", "BUFFER_BUDGET")

	backend := r.BackendPeer()
	rig.AcceptCall(backend)
	rig.Answer(rig.AcceptCall(backend), rig.Hello)
	rig.WantStatus(t, oldest, "0")
}

// An ingress sends the next request the moment that it has one, whatever the
// budget is doing about somebody else's stalled replies.
func TestStalledRepliesGetNobodyRefused(t *testing.T) {
	rig.Over(t, rig.BothModes, func(t *testing.T, top rig.Topology) {
		r := top.Start(t, withBudget(rig.MiB))
		stalled, healthy := r.Peer(http2.Setting{ID: http2.SettingInitialWindowSize, Val: 0}), r.Peer()
		r.OpenEndless(stalled, 0)
		for range 50 {
			for range 5 {
				stalled.Open(testkit.CallFields("/test/Endless"), true)
			}
			rig.WantEcho(t, healthy)
			rig.WantEqual(t, "status", healthy.Do(testkit.WebFields("GET", "/"), nil).Headers.Get(":status"), "200")
		}
		testkit.Eventually(t, "the budget to be spent", func() bool { return r.Metric("refusals_total", "limit=buffer_budget") > 0 })
	})
}

func TestRetryCopiesAreNoReasonToRefuse(t *testing.T) {
	rig.Over(t, rig.BothModes, func(t *testing.T, top rig.Topology) {
		const budget = rig.MiB
		r := top.Start(t, withBudget(budget))
		read, speak := make(chan struct{}, 1), make(chan struct{})
		r.Backend.HandleGRPC("/test/Silent", func(stream grpc.ServerStream) error {
			err := stream.RecvMsg(new([]byte))
			read <- struct{}{}
			select {
			case <-speak:
			case <-stream.Context().Done():
			}
			return err
		})
		slow := r.Peer(http2.Setting{ID: http2.SettingInitialWindowSize, Val: 0})
		waiting := slow.Open(testkit.CallFields(testkit.EchoMethod), false).Send(rig.Hello, true).WaitHeaders()

		// One at a time, so that no byte has to wait for the backend.
		peer, message := r.Peer(), testkit.Message(rig.NoiseBytes(4*rig.KiB))
		calls := make([]*testkit.Stream, 500)
		for i := range calls {
			// On a busy machine, all these round trips together outlast one deadline.
			deadline := time.Now().Add(testkit.Patience)
			_, _ = peer.Conn.SetDeadline(deadline), slow.Conn.SetDeadline(deadline)
			calls[i] = peer.Open(testkit.CallFields("/test/Silent"), false).Send(message, true)
			if peer.Sync(); calls[i].Ended || calls[i].Reset {
				t.Fatalf("call %d was refused: %q %v", i, calls[i].Final(), calls[i].Code)
			}
			testkit.Receive(t, "the backend to read a call", read)
		}
		testkit.Eventually(t, "the copies to fit the budget", func() bool { return r.Metric("buffered_bytes") <= budget })
		r.WantServing()
		close(speak)
		for _, call := range calls {
			rig.WantStatus(t, call, "0")
		}
		// Copies also go before a reply that has waited longer.
		testkit.Check(t, slow.WriteWindowUpdate(waiting.ID, rig.KiB))
		rig.WantStatus(t, waiting, "0")
		rig.WantEqual(t, "refusals", r.Metric("refusals_total"), 0)
	})
}

// Copies and replies together are past the budget, and the replies alone are not.
func TestRetryCopiesGiveWayToStalledReplies(t *testing.T) {
	t.Parallel()
	const budget = 2 * rig.MiB
	r := rig.FrameMode.Start(t, withBudget(budget))
	peer, message := r.Peer(), testkit.Message(rig.NoiseBytes(50*rig.KiB))
	r.Backend.HandleGRPC("/test/Silent", func(stream grpc.ServerStream) error {
		<-stream.Context().Done()
		return nil
	})
	rig.WantEcho(t, peer)
	for r.Metric("buffered_bytes") < budget/3 {
		if peer.Open(testkit.CallFields("/test/Silent"), false).Send(message, true).ID > 100 {
			t.Fatal("no copies are kept")
		}
		peer.Sync()
	}
	_, sent := r.OpenEndless(r.Peer(http2.Setting{ID: http2.SettingInitialWindowSize, Val: 0}), budget*3/4/(64*rig.KiB))
	rig.Settled(t, sent.Load)
	rig.WantEqual(t, "refusals", r.Metric("refusals_total"), 0)
}

// The second request would cost nothing, because a backend connection is idle.
func TestBudgetThatNothingCanFreeRefusesNewRequests(t *testing.T) {
	t.Parallel()
	r := rig.FrameMode.Start(t, rig.ScriptedBackend, withBudget(64*rig.KiB))
	peer := r.Peer()
	get := func() string { return peer.Do(testkit.WebFields("GET", "/"), nil).Headers.Get(":status") }
	rig.WantEqual(t, "status before", get(), "200")
	peer.Open(testkit.CallFields("/test/First"), true)
	testkit.BackendPeer(t, r.Scripted).Accept() // with no SETTINGS, it has room for no more
	// HPACK sends the field once, so these headers are large only once decoded.
	large := slices.Repeat([]string{"x-large", rig.Padding(3000)}, 40)
	waiting := peer.Open(testkit.CallFields("/test/Call", large...), true)
	rig.WantEqual(t, "status while the call waits", get(), "503")
	r.WaitMetric(1, "refusals_total", "limit=buffer_budget")
	waiting.Cancel()
	rig.WantEqual(t, "status after", get(), "200")
}
