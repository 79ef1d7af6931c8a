package follow_test

import (
	"errors"
	"io"
	"net"
	"net/http"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/net/http2"

	"github.com/splitproxy/splitproxy/internal/testkit"
	"github.com/splitproxy/splitproxy/internal/testkit/rig"
)

// None of these tests calls Ready unless it says so, and so nothing probes.

func refuses(addr string) bool {
	conn, err := net.Dial("tcp", addr)
	if err == nil {
		_ = conn.Close()
	}
	return errors.Is(err, syscall.ECONNREFUSED)
}

func untilRefusing(r *rig.Rig, want bool) {
	r.T.Helper()
	testkit.Eventually(r.T, "the ports to follow the server", func() bool { return refuses(r.Main) == want && refuses(r.Web) == want })
}

func wantChanges(r *rig.Rig, want int) {
	r.T.Helper()
	rig.WantEqual(r.T, "times that the ports have refused", len(r.LogLines("the traffic ports refuse")), want)
}

func wantSilence(t *testing.T, conn net.Conn) {
	t.Helper()
	got, err := io.ReadAll(conn)
	if len(got) > 0 || err != nil && !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("got %q and %v, want a close with no reply", got, err)
	}
}

func TestThePortsRefuseWhileTheServerDoes(t *testing.T) {
	rig.Over(t, []rig.Topology{rig.FrameMode, rig.MessageMode, rig.ClientTLS, rig.BackendTLS, {Name: "unix"}}, func(t *testing.T, top rig.Topology) {
		r := top.Start(t, func(r *rig.Rig) {
			if top.Name == "unix" {
				r.BackendOptions.Socket = filepath.Join(t.TempDir(), "s")
			}
		})
		for round := 1; round <= 3; round++ {
			idle, peer := r.Dial(r.Web), r.Peer()
			rig.Exchange(t, idle, rig.RawGet("/"))
			rig.WantEcho(t, peer)

			r.Backend.Kill()
			untilRefusing(r, true)
			wantSilence(t, idle)
			_ = peer.UntilClosed()
			r.WaitMetric(0, "backend_up")

			r.Backend.Restart()
			untilRefusing(r, false)
			r.WaitMetric(1, "backend_up")
			wantChanges(r, round)
		}
	})
}

func TestReadinessSaysWhyThePortsRefuse(t *testing.T) {
	t.Parallel()
	r := rig.BackendTLS.Start(t)
	for range 3 {
		testkit.Check(t, r.Proxy.Ready(testkit.Context(t)))
		r.WantServing()
		r.Backend.Kill()
		wantNotReady(r, "connection refused", "the traffic ports refuse")
		rig.WantEqual(t, "refusing", refuses(r.Main), true)
		r.Backend.Restart()
	}
}

// pausable serves on a listener that can close while its connections go on.
func pausable(t *testing.T, handler http.HandlerFunc) (addr string, listen func() net.Listener) {
	addr = testkit.ReserveAddr(t)
	web := &http.Server{Handler: handler, Protocols: rig.OnlyHTTP2()}
	web.Protocols.SetHTTP1(true)
	t.Cleanup(func() { _ = web.Close() })
	return addr, func() net.Listener {
		listener := testkit.Listen(t, addr)
		go func() { _ = web.Serve(listener) }()
		return listener
	}
}

func TestOpenStreamsFinishWhenOnlyTheListenerCloses(t *testing.T) {
	rig.Over(t, rig.BothModes, func(t *testing.T, top rig.Topology) {
		arrived, release := make(chan struct{}, 2), make(chan struct{})
		addr, listen := pausable(t, func(w http.ResponseWriter, r *http.Request) {
			arrived <- struct{}{}
			select {
			case <-release:
				describe(w, r)
			case <-r.Context().Done():
			}
		})
		listener := listen()
		r := top.Start(t, func(r *rig.Rig) { r.Config.Backend = addr })
		page, peer := r.Dial(r.Web), r.Peer()
		rig.Write(t, page, rig.RawGet("/"))
		call := peer.Open(testkit.CallFields(testkit.EchoMethod), false).Send(rig.Hello, true)
		testkit.Receive(t, "a request", arrived)
		testkit.Receive(t, "a request", arrived)

		testkit.Check(t, listener.Close())
		untilRefusing(r, true)
		close(release)
		rig.WantEqual(t, "status", rig.Exchange(t, page, "").StatusCode, http.StatusOK)
		wantSilence(t, page)
		rig.WantStatus(t, call.Wait(), "0")
		_ = peer.UntilClosed()

		listen()
		untilRefusing(r, false)
	})
}

func TestARequestInFlightMeetsTheServersDeathAsSilence(t *testing.T) {
	t.Parallel()
	for _, method := range []string{"GET", "POST"} {
		r := rig.FrameMode.Start(t, func(r *rig.Rig) { r.BackendOptions.RepeatedGETs = true })
		r.Backend.HandleWeb("/slow", func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
		r.WantServing()
		var conns []net.Conn
		for _, port := range []string{r.Main, r.Web, r.Web} { // on connections old and new
			conns = append(conns, r.Dial(port))
			rig.Write(t, conns[len(conns)-1], strings.Replace(rig.RawGet("/slow"), "GET", method, 1))
		}
		peer := r.Peer()
		overHTTP2 := peer.Open(testkit.WebFields(method, "/slow"), true)
		r.WaitOpen(4)

		r.Backend.Kill()
		for _, conn := range conns {
			wantSilence(t, conn)
		}
		_ = peer.UntilClosed()
		rig.WantEqual(t, "status over HTTP/2", overHTTP2.Headers.Get(":status"), "")
	}
}

func TestAHangUpIsPassedOnAndRecorded(t *testing.T) {
	t.Parallel()
	for method, want := range map[string]int32{"GET": 2, "POST": 1} {
		r := rig.FrameMode.Start(t)
		var runs atomic.Int32
		r.Backend.HandleWeb("/dies", func(http.ResponseWriter, *http.Request) {
			runs.Add(1)
			panic(http.ErrAbortHandler)
		})
		conn := r.Dial(r.Web)
		rig.Exchange(t, conn, rig.RawGet("/"))
		rig.Write(t, conn, strings.Replace(rig.RawGet("/dies"), "GET", method, 1))
		wantSilence(t, conn)
		rig.WantEqual(t, "runs of a "+method, runs.Load(), want)
		r.WaitMetric(1, "requests_total", "result=502")
		rig.WantEqual(t, "lines", len(r.LogLines("the connection to the backend failed")), 1)
		wantChanges(r, 0)
	}
}

func TestAWrongSchemeIsExplained(t *testing.T) {
	t.Parallel()
	r := rig.FrameMode.Start(t, func(r *rig.Rig) {
		r.Config.Backend = testkit.StartBackend(t, testkit.BackendOptions{TLS: r.ServerTLS}).Addr
	})
	wantNotReady(r, "expects TLS")
	rig.WantEqual(t, "status", rig.Exchange(t, r.Dial(r.Main), rig.RawGet("/")).StatusCode, http.StatusBadGateway)
}

func TestARequestThatFindsTheServerRefusingGetsNoReplyOfOurs(t *testing.T) {
	rig.Over(t, rig.BothModes, func(t *testing.T, top rig.Topology) {
		for name, fields := range map[string]testkit.Fields{
			"GET":        testkit.WebFields("GET", "/"),
			"POST":       testkit.WebFields("POST", "/"),
			"call":       testkit.CallFields(testkit.EchoMethod),
			"translated": testkit.WebFields("POST", testkit.EchoMethod, "content-type", rig.WebBinary),
		} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				// Knocks at a Unix socket are a second apart, so the request is the first to know.
				listener, err := net.Listen("unix", filepath.Join(t.TempDir(), "s"))
				testkit.Check(t, err)
				r := top.Start(t, rig.Translating(), func(r *rig.Rig) { r.Config.Backend = "unix://" + listener.Addr().String() })
				peer := r.Peer()
				peer.Open(testkit.WebFields("GET", "/held"), true) // keeps the connection open
				held, err := listener.Accept()
				testkit.Check(t, err)
				defer func() { _ = held.Close() }()
				rig.NewWire(held).Head(t)
				testkit.Check(t, listener.Close())

				s := peer.Open(fields, true)
				peer.Until("its end", func() bool { return s.Reset || s.Ended || peer.GoAway != nil && peer.GoAway.LastStream < s.ID })
				rig.WantEqual(t, "status", s.Headers.Get(":status"), "")
				if name == "call" && s.Reset {
					rig.WantEqual(t, "code", s.Code, http2.ErrCodeRefusedStream)
				}
				rig.WantEqual(t, "refusing", refuses(r.Main), true)
			})
		}
	})
}

// A Unix socket's server sees each knock, and would wait a second for one that
// nothing had prompted.
func TestEachCloseAndEachGoAwayPromptsAKnock(t *testing.T) {
	t.Parallel()
	const rounds = 2 * int(testkit.Patience/time.Second)
	start := func(t *testing.T) (*rig.Rig, *net.UnixListener, func() net.Conn) {
		listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: filepath.Join(t.TempDir(), "s")})
		testkit.Check(t, err)
		t.Cleanup(func() { _ = listener.Close() })
		testkit.Check(t, listener.SetDeadline(time.Now().Add(testkit.Patience)))
		return rig.FrameMode.Start(t, func(r *rig.Rig) { r.Config.Backend = "unix://" + listener.Addr().String() }), listener, func() net.Conn {
			conn, err := listener.Accept()
			testkit.Check(t, err)
			t.Cleanup(func() { _ = conn.Close() })
			return conn
		}
	}
	t.Run("GOAWAY", func(t *testing.T) {
		r, listener, accept := start(t)
		r.Peer().Open(testkit.CallFields(testkit.WatchMethod), true)
		backend := testkit.BackendPeer(t, listener)
		testkit.Check(t, backend.WriteSettings())
		call := backend.Accept()
		testkit.Check(t, listener.SetDeadline(time.Now().Add(testkit.Patience)))
		for range rounds {
			testkit.Check(t, backend.WriteGoAway(call.ID, http2.ErrCodeNo, nil))
			accept()
		}
	})
	t.Run("close", func(t *testing.T) {
		r, _, accept := start(t)
		for range rounds {
			r.Wire(r.Web).Send(rig.PostHead + rig.HelloBody)
			for sent := false; !sent; { // past any knock that was not prompted
				conn := accept()
				n, _ := conn.Read(make([]byte, 1))
				sent = n > 0
				_ = conn.Close()
			}
			accept()
		}
	})
}

func TestAServerThatHasNeverBeenUpIsExplained(t *testing.T) {
	t.Parallel()
	r := rig.FrameMode.Start(t, func(r *rig.Rig) { r.Config.Backend = testkit.ReserveAddr(t) })
	for range 2 {
		reply := rig.Exchange(t, r.Dial(r.Main), rig.RawGet("/"))
		rig.WantText(t, reply.Status+reply.Body, "503", "the backend is unreachable")
		rig.WantStatus(t, r.Peer().Do(testkit.CallFields(testkit.EchoMethod), rig.Hello), "14")
		wantNotReady(r, "unreachable")
	}
	wantChanges(r, 0)
}

func TestOneOfTwoServersIsExplained(t *testing.T) {
	t.Parallel()
	calls := testkit.StartBackend(t, testkit.BackendOptions{})
	r := rig.FrameMode.Start(t, func(r *rig.Rig) { r.Config.GRPCBackend = calls.Addr })
	r.WantServing()
	r.Backend.Kill()
	wantNotReady(r, "unreachable")
	rig.WantEqual(t, "status", rig.Exchange(t, r.Dial(r.Main), rig.RawGet("/")).StatusCode, http.StatusServiceUnavailable)
	rig.WantEcho(t, r.Peer())
	wantChanges(r, 0)
}

func TestAServerThatClosesEachConnectionIsNotRefusing(t *testing.T) {
	t.Parallel()
	s := startServer(t, nil)
	s.noKeepAlive = true
	s.restart(nil)
	r := rig.FrameMode.Start(t, func(r *rig.Rig) { r.Config.Backend = s.addr })
	conn := r.Dial(r.Web)
	for range 200 {
		rig.WantEqual(t, "status", rig.Exchange(t, conn, rig.RawGet("/")).StatusCode, http.StatusOK)
	}
	wantChanges(r, 0)
}
