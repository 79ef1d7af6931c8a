package proxy_test

import (
	"net/http"
	"slices"
	"testing"

	"golang.org/x/net/http2"
	"google.golang.org/grpc"

	"github.com/splitproxy/splitproxy/internal/testkit"
)

func withBudget(size int) func(*rig) { return func(r *rig) { r.config.BufferBudget = size } }

// overspend stalls replies until the budget has reset the first of them, and
// then takes them all away.
func (r *rig) overspend(t *testing.T) {
	t.Helper()
	peer := r.peer(http2.Setting{ID: http2.SettingInitialWindowSize, Val: 0})
	calls, sent := r.openEndless(peer, 1)
	settled(t, sent.Load)
	for range 2 * r.config.BufferBudget / (64 * kib) {
		peer.Open(testkit.CallFields("/test/Endless"), true).WaitHeaders()
	}
	wantEqual(t, "reset code", calls[0].Wait().Code, http2.ErrCodeEnhanceYourCalm)
	testkit.Check(t, peer.Conn.Close())
}

func TestConstantChargeDoesNotLookStalled(t *testing.T) {
	t.Parallel()
	large := incompressible(100 * kib)
	events := func(protocols *http.Protocols) func(*testing.T, *rig) func() {
		return func(t *testing.T, r *rig) func() {
			chunks := r.feed("/events", "text/event-stream")
			response := r.webClient(t, r.web, protocols).open("GET", "/events", nil, "Cookie", large)
			return func() {
				chunks <- "alive"
				wantNext(t, response.Body, "alive")
			}
		}
	}
	tests := sideBySide{t: t}
	defer tests.Wait()
	// Each opens something healthy, and returns the function that checks on it.
	for name, begin := range map[string]func(*testing.T, *rig) (check func()){
		"http1 events": events(nil),
		"http2 events": events(onlyHTTP2()),
		"http1 upload": func(t *testing.T, r *rig) func() {
			conn := r.dial(r.main)
			write(t, conn, "POST /echo HTTP/1.1\r\nHost: app.test\r\nCookie: "+large+"\r\nContent-Length: 5\r\n\r\nal")
			r.waitOpen(1)
			return func() { wantEqual(t, "echo", exchange(t, conn, "ive").body, "alive") }
		},
		"websocket": func(_ *testing.T, r *rig) func() {
			socket := r.peer().Open(connectFields(testkit.SocketPath, "cookie", large), false).WaitHeaders()
			return func() { socket.Send([]byte(clientHello), false).WaitBody(len(serverHello)) }
		},
		"unanswered call": func(t *testing.T, r *rig) func() {
			call := r.peer().Open(testkit.CallFields(testkit.EchoMethod, "x-large", large), false)
			r.waitOpen(1)
			return func() { wantStatus(t, call.Send(hello, true), "0") }
		},
		"half a frame": func(t *testing.T, r *rig) func() {
			peer, conn := r.burstPeer()
			call := peer.Open(testkit.CallFields(testkit.EchoMethod), false)
			frame := conn.gather(func() { call.Send(testkit.Message(noiseBytes(10*kib)), true) })
			write(t, conn, frame[:5*kib])
			r.waitOpen(1)
			return func() {
				write(t, conn, frame[5*kib:])
				wantStatus(t, call, "0")
			}
		},
	} {
		tests.run(name, func(t *testing.T) {
			r := frameMode.start(t, withBudget(mib))
			check := begin(t, r)
			r.overspend(t)
			check()
		})
	}
}

// These calls wait for a backend that has yet to state its limits, so nothing
// can take their headers off our hands.
func TestConstantChargesDecideAdmission(t *testing.T) {
	t.Parallel()
	r := frameMode.start(t, scriptedBackend, withBudget(256*kib))
	peer := r.peer()
	peer.Open(testkit.CallFields("/test/First"), true)
	var calls []*testkit.Stream
	for range 8 {
		calls = append(calls, peer.Open(testkit.CallFields("/test/Call", "x-large", incompressible(60*kib)), true))
		peer.Sync()
	}
	oldest, newest := calls[0], calls[len(calls)-1]
	if oldest.Ended || oldest.Reset {
		t.Fatalf("a call that had been admitted was ended: %q %v", oldest.Final(), oldest.Code)
	}
	wantStatus(t, newest, "8")
	wantText(t, newest.Final().Get("grpc-message"), "splitproxy: ", "BUFFER_BUDGET")

	backend := r.backendPeer()
	acceptCall(backend)
	answer(acceptCall(backend), hello)
	wantStatus(t, oldest, "0")
}

// An ingress sends the next request the moment that it has one, whatever the
// budget is doing about somebody else's stalled replies.
func TestStalledRepliesGetNobodyRefused(t *testing.T) {
	over(t, bothModes, func(t *testing.T, top topology) {
		r := top.start(t, withBudget(mib))
		stalled, healthy := r.peer(http2.Setting{ID: http2.SettingInitialWindowSize, Val: 0}), r.peer()
		r.openEndless(stalled, 0)
		for range 50 {
			for range 5 {
				stalled.Open(testkit.CallFields("/test/Endless"), true)
			}
			wantEcho(t, healthy)
			wantEqual(t, "status", healthy.Do(testkit.WebFields("GET", "/"), nil).Headers.Get(":status"), "200")
		}
		testkit.Eventually(t, "the budget to be spent", func() bool { return r.metric("refusals_total", "limit=buffer_budget") > 0 })
	})
}

func TestRetryCopiesAreNoReasonToRefuse(t *testing.T) {
	over(t, bothModes, func(t *testing.T, top topology) {
		const budget = mib
		r := top.start(t, withBudget(budget))
		read, speak := make(chan struct{}, 1), make(chan struct{})
		r.backend.HandleGRPC("/test/Silent", func(stream grpc.ServerStream) error {
			err := stream.RecvMsg(new([]byte))
			read <- struct{}{}
			select {
			case <-speak:
			case <-stream.Context().Done():
			}
			return err
		})
		slow := r.peer(http2.Setting{ID: http2.SettingInitialWindowSize, Val: 0})
		waiting := slow.Open(testkit.CallFields(testkit.EchoMethod), false).Send(hello, true).WaitHeaders()

		// One at a time, so that no byte has to wait for the backend.
		peer, message := r.peer(), testkit.Message(noiseBytes(4*kib))
		calls := make([]*testkit.Stream, 500)
		for i := range calls {
			calls[i] = peer.Open(testkit.CallFields("/test/Silent"), false).Send(message, true)
			if peer.Sync(); calls[i].Ended || calls[i].Reset {
				t.Fatalf("call %d was refused: %q %v", i, calls[i].Final(), calls[i].Code)
			}
			testkit.Receive(t, "the backend to read a call", read)
		}
		testkit.Eventually(t, "the copies to fit the budget", func() bool { return r.metric("buffered_bytes") <= budget })
		r.wantServing()
		close(speak)
		for _, call := range calls {
			wantStatus(t, call, "0")
		}
		// Copies also go before a reply that has waited longer.
		testkit.Check(t, slow.WriteWindowUpdate(waiting.ID, kib))
		wantStatus(t, waiting, "0")
		wantEqual(t, "refusals", r.metric("refusals_total"), 0)
	})
}

// Copies and replies together are past the budget, and the replies alone are not.
func TestRetryCopiesGiveWayToStalledReplies(t *testing.T) {
	t.Parallel()
	const budget = 2 * mib
	r := frameMode.start(t, withBudget(budget))
	peer, message := r.peer(), testkit.Message(noiseBytes(50*kib))
	r.backend.HandleGRPC("/test/Silent", func(stream grpc.ServerStream) error {
		<-stream.Context().Done()
		return nil
	})
	wantEcho(t, peer)
	for r.metric("buffered_bytes") < budget/3 {
		if peer.Open(testkit.CallFields("/test/Silent"), false).Send(message, true).ID > 100 {
			t.Fatal("no copies are kept")
		}
		peer.Sync()
	}
	_, sent := r.openEndless(r.peer(http2.Setting{ID: http2.SettingInitialWindowSize, Val: 0}), budget*3/4/(64*kib))
	settled(t, sent.Load)
	wantEqual(t, "refusals", r.metric("refusals_total"), 0)
}

// The second request would cost nothing, because a backend connection is idle.
func TestBudgetThatNothingCanFreeRefusesNewRequests(t *testing.T) {
	t.Parallel()
	r := frameMode.start(t, scriptedBackend, withBudget(64*kib))
	peer := r.peer()
	get := func() string { return peer.Do(testkit.WebFields("GET", "/"), nil).Headers.Get(":status") }
	wantEqual(t, "status before", get(), "200")
	// HPACK sends the field once, so these headers are large only once decoded.
	large := slices.Repeat([]string{"x-large", padding(3000)}, 40)
	waiting := peer.Open(testkit.CallFields("/test/Call", large...), true)
	wantEqual(t, "status while the call waits", get(), "503")
	r.waitMetric(1, "refusals_total", "limit=buffer_budget")
	waiting.Cancel()
	wantEqual(t, "status after", get(), "200")
}
