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
	"golang.org/x/net/http2"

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
	t.Parallel()
	// This outlasts the grace that idle connections get, and that of cut ones after it.
	const open = 1500 * time.Millisecond
	tests := sideBySide{t: t}
	defer tests.Wait()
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
	for name, begin := range map[string]func(*testing.T, *rig) (finish func()){
		"http1-main": events(mainPort, nil),
		"http1-web":  events(webPort, nil),
		"http2-main": events(mainPort, onlyHTTP2()),
		"http2-web":  events(webPort, onlyHTTP2()),
		"upload": func(t *testing.T, r *rig) func() {
			conn := r.dial(r.web)
			write(t, conn, "POST /echo HTTP/1.1\r\nHost: app.test\r\nContent-Length: 4\r\n\r\nla")
			r.waitOpen(1)
			return func() {
				got := exchange(t, conn, "st")
				wantEqual(t, "echo", got.body, "last")
				wantEqual(t, "close announced", got.Close, true)
				wantEOF(t, conn)
				testkit.Check(t, conn.Close())
			}
		},
		"half a head": func(t *testing.T, r *rig) func() {
			conn := r.dial(r.web)
			exchange(t, conn, rawGet("/"))
			write(t, conn, "GET /last HTTP/1.1\r\n")
			return func() {
				wantEqual(t, "target", decodeSeen(t, exchange(t, conn, "Host: app.test\r\n\r\n").body).Target, "/last")
				testkit.Check(t, conn.Close())
			}
		},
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
		for _, top := range bothModes {
			tests.run(name+"/"+top.name, func(t *testing.T) {
				r := top.start(t, func(r *rig) { r.config.HeaderTimeout = time.Hour })
				finish := begin(t, r)
				stopped := r.shutdown(testkit.Context(t))
				select {
				case err := <-stopped:
					t.Fatalf("Shutdown returned %v too soon", err)
				case <-time.After(open):
				}
				finish()
				testkit.Check(t, testkit.Receive(t, "Shutdown", stopped))
			})
		}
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
		r.waitMetric(0, "open_connections")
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

// A request may be on its way to a connection that looks idle.
func TestShutdownLeavesAnIdleConnectionFor200ms(t *testing.T) {
	t.Parallel()
	for name, use := range map[string]func(*testing.T, *rig) net.Conn{
		"new": func(_ *testing.T, r *rig) net.Conn {
			conn := r.dial(r.main)
			r.waitMetric(1, "open_connections")
			return conn
		},
		"http1": func(t *testing.T, r *rig) net.Conn {
			conn := r.dial(r.web)
			exchange(t, conn, rawGet("/"))
			return conn
		},
		"http2": func(t *testing.T, r *rig) net.Conn {
			peer := r.peer()
			wantEcho(t, peer)
			return peer.Conn
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := frameMode.start(t, func(r *rig) { r.config.HeaderTimeout = time.Hour })
			began := time.Now()
			conn := use(t, r)
			stopped := r.shutdown(t.Context())
			wantEOF(t, conn)
			// The drain looks at connections from time to time, and may round down.
			if idle := time.Since(began); idle < 150*time.Millisecond {
				t.Errorf("closed after only %v", idle)
			}
			testkit.Check(t, conn.Close())
			testkit.Check(t, testkit.Receive(t, "Shutdown", stopped))
		})
	}
}

// The status waits behind a message that the client has no window for.
func TestShutdownLeavesTimeToReadTheLastStatus(t *testing.T) {
	t.Parallel()
	// A busy machine may use up the half second, and then it takes another try.
	for range 5 {
		r := frameMode.start(t)
		peer := r.peer(http2.Setting{ID: http2.SettingInitialWindowSize, Val: 0})
		call := peer.Open(testkit.CallFields(testkit.EchoMethod), false).Send(hello, false).WaitHeaders()
		testkit.Eventually(t, "the echo to be queued", func() bool { return r.metric("buffered_bytes") > 0 })
		now, cancel := context.WithCancel(t.Context())
		cancel()
		r.shutdown(now)
		r.waitOpen(0) // the call has lost its backend, and has only its status left
		time.Sleep(moment / 2)
		_ = peer.WriteWindowUpdate(call.ID, kib)
		if _ = peer.UntilClosed(); call.Ended {
			wantStatus(t, call, "14")
			return
		}
	}
	t.Error("the connection closed with the status unsent")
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
