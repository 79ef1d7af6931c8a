package proxy_test

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"testing"
	"time"

	"github.com/coder/websocket"

	"github.com/splitproxy/splitproxy/internal/testkit"
	"github.com/splitproxy/splitproxy/proxy"
)

// shutdown starts Shutdown, and returns once it has closed both listeners.
func (r *rig) shutdown(ctx context.Context) <-chan error {
	r.t.Helper()
	stopped := make(chan error, 1)
	go func() { stopped <- r.proxy.Shutdown(ctx) }()
	for _, listener := range r.listeners {
		testkit.Eventually(r.t, "a listener to close", func() bool {
			return errors.Is(listener.(*net.TCPListener).SetDeadline(time.Time{}), net.ErrClosed)
		})
	}
	return stopped
}

func TestShutdownWaitsForWhatIsOpen(t *testing.T) {
	events := func(port func(*rig) string, protocols *http.Protocols) func(*testing.T, *rig) func() {
		return func(t *testing.T, r *rig) func() {
			chunks := r.feed("/feed", "text/event-stream")
			response := r.webClient(t, port(r), protocols).open("GET", "/feed", nil)
			return func() {
				chunks <- "last"
				close(chunks)
				got, err := readAll(response, nil)
				testkit.Check(t, err)
				wantEqual(t, "events", got.body, "last")
			}
		}
	}
	mainPort, webPort := func(r *rig) string { return r.main }, func(r *rig) string { return r.web }
	// Each opens something and returns the function that finishes it.
	for name, open := range map[string]func(*testing.T, *rig) (finish func()){
		"http1-main": events(mainPort, nil),
		"http1-web":  events(webPort, nil),
		"http2-main": events(mainPort, onlyHTTP2()),
		"http2-web":  events(webPort, onlyHTTP2()),
		"websocket": func(t *testing.T, r *rig) func() {
			socket := r.openSocket(r.web)
			return func() {
				wantSocketEcho(t, socket)
				testkit.Check(t, socket.Close(websocket.StatusNormalClosure, ""))
			}
		},
		"call": func(t *testing.T, r *rig) func() {
			call := openCall(testkit.Context(t), t, r.grpcClient(), testkit.EchoMethod)
			r.waitOpen(1)
			return func() {
				testkit.Check(t, errors.Join(call.SendMsg([]byte("last")), call.CloseSend()))
				var got string
				testkit.Check(t, testkit.EachMessage(call, func(message []byte) error { got += string(message); return nil }))
				wantEqual(t, "echo", got, "last")
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			over(t, bothModes, func(t *testing.T, top topology) {
				r := top.start(t)
				finish := open(t, r)
				stopped := r.shutdown(testkit.Context(t))
				select {
				case err := <-stopped:
					t.Fatalf("Shutdown returned %v too soon", err)
				case <-time.After(moment):
				}
				finish()
				testkit.Check(t, testkit.Receive(t, "Shutdown", stopped))
			})
		})
	}
}

func TestShutdownEndsWhatOutlastsIt(t *testing.T) {
	over(t, ruleTopologies, func(t *testing.T, top topology) {
		r := top.start(t)
		peer := r.peer()
		answered := peer.Open(testkit.CallFields(testkit.WatchMethod), true).WaitHeaders()
		unanswered := peer.Open(testkit.CallFields(testkit.EchoMethod), false)
		events := []*http.Response{
			r.webClient(t, r.web, nil).open("GET", testkit.WatchPath, nil),
			r.webClient(t, r.main, onlyHTTP2()).open("GET", testkit.WatchPath, nil),
		}
		socket := r.openSocket(r.main)
		r.openEndless(r.peer(), 1) // a client that never reads must not hold up the end
		r.waitOpen(6)

		ctx, cancel := context.WithTimeout(t.Context(), moment)
		defer cancel()
		if err := testkit.Receive(t, "Shutdown", r.shutdown(ctx)); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("Shutdown returned %v, want its context's error", err)
		}
		wantStatus(t, answered, "14")
		wantStatus(t, unanswered, "14")
		for _, response := range events {
			if _, err := readAll(response, nil); err == nil {
				t.Errorf("a cut event stream over %s looks whole", response.Proto)
			}
		}
		if _, _, err := socket.Read(testkit.Context(t)); err == nil || errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("the WebSocket gave %v, want its end", err)
		}
		r.waitOpen(0)
	})
}

func TestShutdownRetiresIdleWebPortConnections(t *testing.T) {
	t.Parallel()
	r := frameMode.start(t)
	conn, peer := r.dial(r.web), testkit.ClientPeer(t, r.dial(r.web))
	exchange(t, conn, rawGet("/"))
	wantEcho(t, peer)
	testkit.Check(t, r.proxy.Shutdown(testkit.Context(t)))
	wantEOF(t, conn)
	wantEqual(t, "end of the HTTP/2 connection", peer.UntilClosed(), io.EOF)
}

func TestShutdownMayComeFirstAndTwice(t *testing.T) {
	t.Parallel()
	p, err := proxy.New(proxy.Config{Backend: listen(t).Addr().String(), MessageMode: true})
	testkit.Check(t, err)
	for range 2 {
		testkit.Check(t, p.Shutdown(testkit.Context(t)))
	}
	served, listener := make(chan error, 1), listen(t)
	go func() { served <- p.Serve(listener, nil) }()
	testkit.Check(t, testkit.Receive(t, "Serve to return", served))
}

func TestServeReportsABrokenListener(t *testing.T) {
	t.Parallel()
	p, err := proxy.New(proxy.Config{Backend: listen(t).Addr().String()})
	testkit.Check(t, err)
	served, listener := make(chan error, 1), listen(t)
	go func() { served <- p.Serve(nil, listener) }()
	testkit.Check(t, listener.Close())
	if err := testkit.Receive(t, "Serve to return", served); !errors.Is(err, net.ErrClosed) {
		t.Errorf("Serve returned %v, want the listener's error", err)
	}
	testkit.Check(t, p.Shutdown(testkit.Context(t)))
}
