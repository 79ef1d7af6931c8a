package limits_test

import (
	"net"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/net/http2"
	"google.golang.org/grpc"

	"github.com/splitproxy/splitproxy/internal/testkit"
	"github.com/splitproxy/splitproxy/internal/testkit/rig"
)

func TestCallLimit(t *testing.T) {
	rig.Over(t, rig.BothModes, func(t *testing.T, top rig.Topology) {
		r := top.Start(t, func(r *rig.Rig) { r.Config.MaxCalls = 2 })
		peer := r.Peer()
		first := peer.Open(testkit.CallFields(testkit.WatchMethod), true).WaitHeaders()
		second := peer.Open(testkit.CallFields(testkit.EchoMethod), false).Send(rig.Hello, false).WaitBody(len(rig.Hello))

		refused := r.Peer().Do(testkit.CallFields(testkit.EchoMethod), rig.Hello)
		rig.WantStatus(t, refused, "8")
		rig.WantText(t, refused.Final().Get("grpc-message"), "splitproxy: ", "MAX_CALLS")
		r.WaitMetric(1, "refusals_total")
		r.WaitMetric(1, "refusals_total", "limit=calls")
		rig.WantEqual(t, "a web request's status", peer.Do(testkit.WebFields("GET", "/"), nil).Headers.Get(":status"), "200")

		first.Cancel()
		r.WaitMetric(1, "open_streams")
		rig.WantEcho(t, peer)
		rig.WantStatus(t, second.Send(nil, true), "0")
	})
}

func TestWebRequestLimit(t *testing.T) {
	t.Parallel()
	r := rig.FrameMode.Start(t, func(r *rig.Rig) { r.Config.MaxWebRequests = 2 })
	peer, socket := r.Peer(), r.OpenSocket(r.Web)
	watch := peer.Open(testkit.WebFields("GET", testkit.WatchPath), true).WaitHeaders()
	r.EachWebClient(func(t *testing.T, client rig.WebClient) {
		got := client.Do("GET", "/", "")
		rig.WantEqual(t, "status", got.StatusCode, http.StatusServiceUnavailable)
		rig.WantText(t, got.Body, "splitproxy: ", "MAX_WEB_REQUESTS")
	})
	r.WaitMetric(3, "refusals_total")
	r.WaitMetric(3, "refusals_total", "limit=web_requests")
	rig.WantEcho(t, peer)
	rig.WantSocketEcho(t, socket)
	watch.Cancel()
	r.WaitMetric(1, "open_streams")
	r.WantServing()
}

func TestTranslatedCallCountsAsAWebRequest(t *testing.T) {
	t.Parallel()
	r := rig.FrameMode.Start(t, rig.Translating(), func(r *rig.Rig) { r.Config.MaxCalls, r.Config.MaxWebRequests = 1, 1 })
	peer := r.Peer()
	peer.Open(testkit.WebFields("POST", testkit.WatchMethod, "content-type", rig.WebBinary), false).Send(rig.Hello, true).WaitHeaders()
	rig.WantEqual(t, "a web request's status", peer.Do(testkit.WebFields("GET", "/"), nil).Headers.Get(":status"), "503")
	rig.WantEcho(t, peer)
}

func TestConnectionLimit(t *testing.T) {
	testkit.InBubble(t, func(t *testing.T) {
		r := rig.FrameMode.Start(t, func(r *rig.Rig) { r.Config.MaxConnections = 2 })
		first, second := r.Peer(), testkit.ClientPeer(t, r.Dial(r.Web))
		rig.WantEcho(t, first)
		rig.WantEcho(t, second)
		conn, peer := r.Dial(r.Web), r.Peer()
		got, call := rig.Exchange(t, conn, rig.RawGet("/")), peer.Do(testkit.CallFields(testkit.EchoMethod), rig.Hello)
		rig.WantEqual(t, "status", got.StatusCode, http.StatusServiceUnavailable)
		rig.WantStatus(t, call, "8")
		rig.WantText(t, got.Body, "splitproxy: ", "MAX_CONNECTIONS")
		rig.WantText(t, call.Final().Get("grpc-message"), "splitproxy: ", "MAX_CONNECTIONS")
		rig.WantClosed(t, conn)
		rig.WantClosed(t, peer.Conn)
		r.WaitMetric(2, "refusals_total", "limit=connections")
		rig.WantEcho(t, first)
		testkit.Check(t, second.Conn.Close())
		r.WaitMetric(1, "open_connections")
		r.WantServing()
	})
}

func TestSilentConnectionsMakeRoomAtTheLimit(t *testing.T) {
	t.Parallel()
	r := rig.FrameMode.Start(t, func(r *rig.Rig) { r.Config.MaxConnections, r.Config.HeaderTimeout = 2, time.Hour })
	working, silent := r.Peer(), r.Dial(r.Main)
	r.WaitMetric(2, "open_connections")
	r.WantServing()
	rig.WantClosed(t, silent)
	rig.WantEcho(t, working)
}

func TestOldestSilentConnectionMakesRoom(t *testing.T) {
	t.Parallel()
	r := rig.FrameMode.Start(t, func(r *rig.Rig) { r.Config.MaxConnections, r.Config.HeaderTimeout = 2, time.Hour })
	older, newer := r.Dial(r.Main), r.Dial(r.Main)
	r.WaitMetric(2, "open_connections")
	rig.WantEcho(t, r.Peer())
	rig.WantEqual(t, "status on the newer", rig.Exchange(t, newer, rig.RawGet("/")).StatusCode, http.StatusOK)
	rig.WantClosed(t, older)
	r.WaitMetric(1, "refusals_total", "limit=connections")
}

func TestFewConnectionsAreKeptPastTheLimit(t *testing.T) {
	testkit.InBubble(t, func(t *testing.T) {
		const spare = 128
		r := rig.FrameMode.Start(t, func(r *rig.Rig) { r.Config.MaxConnections, r.Config.HeaderTimeout = 1, time.Hour })
		working := r.Peer()
		var extra []net.Conn
		for range 2 * spare {
			extra = append(extra, r.Dial(r.Main))
		}
		synctest.Wait()
		rig.WantEqual(t, "open connections", r.Metric("open_connections"), 1+spare)
		rig.WantEqual(t, "those closed at once are counted", r.Metric("refusals_total", "limit=connections"), spare)
		for _, conn := range extra {
			rig.WantClosed(t, conn)
		}
		rig.WantEcho(t, working)

		// The spare places are free again, and have not become ordinary ones.
		r.WaitMetric(1, "open_connections")
		rig.WantEqual(t, "status", rig.Exchange(t, r.Dial(r.Main), rig.RawGet("/")).StatusCode, http.StatusServiceUnavailable)
	})
}

func TestMessageModeTakesFewerCallsByDefault(t *testing.T) {
	t.Parallel()
	r := rig.MessageMode.Start(t)
	peer := r.Peer()
	for range 2000 {
		peer.Open(testkit.CallFields(testkit.WatchMethod), true)
	}
	rig.WantStatus(t, peer.Do(testkit.CallFields(testkit.EchoMethod), rig.Hello), "8")
	r.WaitMetric(2000, "open_streams")
}

func TestMessageLimitsCountUnderTheirLabels(t *testing.T) {
	t.Parallel()
	r := rig.MessageMode.Start(t, func(r *rig.Rig) { r.Config.MaxMessageSize, r.Config.MessageBudget = 100*rig.KiB, 64*rig.KiB })
	peer := r.Peer()
	rig.WantStatus(t, peer.Do(testkit.CallFields(testkit.EchoMethod), testkit.Message(make([]byte, 100*rig.KiB+1))[:rig.KiB]), "8")
	r.WaitMetric(1, "refusals_total", "limit=message_size")
	rig.WantStatus(t, peer.Do(testkit.CallFields(testkit.EchoMethod), testkit.Message(make([]byte, 100*rig.KiB))[:65*rig.KiB]), "8")
	r.WaitMetric(1, "refusals_total", "limit=message_budget")
	rig.WantStatus(t, peer.Do(testkit.CallFields(testkit.EchoMethod, "x-large", rig.Incompressible(100*rig.KiB)), rig.Hello), "0")
	rig.WantEcho(t, peer)
}

func TestOldestStalledMessageGivesWay(t *testing.T) {
	testkit.InBubble(t, func(t *testing.T) {
		const size = rig.MiB
		r := rig.MessageMode.Start(t, func(r *rig.Rig) { r.Config.MaxMessageSize, r.Config.MessageBudget = size, 4*size+size/2 })
		r.Backend.HandleGRPC("/test/Swallow", func(stream grpc.ServerStream) error { return stream.RecvMsg(new([]byte)) })
		peer, message := r.Peer(), testkit.Message(make([]byte, size))
		var stalled []*testkit.Stream
		for range 4 {
			stalled = append(stalled, peer.Open(testkit.CallFields("/test/Swallow"), false).Send(message[:size], false))
		}
		peer.Sync()
		time.Sleep(time.Second + rig.Moment)
		rig.WantStatus(t, peer.Do(testkit.CallFields("/test/Swallow"), message), "0")
		rig.WantStatus(t, stalled[0], "8")
		rig.WantStatus(t, stalled[3].Send(message[size:], true), "0")
	})
}

func TestStreamLimit(t *testing.T) {
	t.Parallel()
	r := rig.FrameMode.Start(t)
	peer := r.Peer()
	limit := int(peer.Settings[http2.SettingMaxConcurrentStreams])
	rig.WantEqual(t, "advertised limit", limit, 4096)
	first := peer.Open(testkit.CallFields(testkit.EchoMethod), false)
	for range limit - 1 {
		peer.Open(testkit.CallFields(testkit.EchoMethod), false)
	}
	rig.WantEqual(t, "reset code", peer.Do(testkit.CallFields(testkit.EchoMethod), rig.Hello).Code, http2.ErrCodeRefusedStream)
	r.WaitMetric(1, "refusals_total")
	r.WaitMetric(1, "refusals_total", "limit=streams")
	r.WantServing()
	rig.WantStatus(t, first.Send(rig.Hello, true), "0")
	rig.WantEcho(t, peer)
}

func TestSpentBufferBudgetEndsTheLongestStalled(t *testing.T) {
	rig.Over(t, rig.BothModes, func(t *testing.T, top rig.Topology) {
		const budget = rig.MiB
		r := top.Start(t, func(r *rig.Rig) { r.Config.BufferBudget = budget })
		quiet := r.Peer()
		bystander := quiet.Open(testkit.CallFields(testkit.EchoMethod), false).Send(rig.Hello, false).WaitBody(len(rig.Hello))

		peer := r.Peer(http2.Setting{ID: http2.SettingInitialWindowSize, Val: 0})
		calls, sent := r.OpenEndless(peer, 1)
		rig.Settled(t, sent.Load)
		for range 100 {
			calls = append(calls, peer.Open(testkit.CallFields("/test/Endless"), true).WaitHeaders())
		}
		// Trailers would queue behind the stalled bytes. Clients read this reset as RESOURCE_EXHAUSTED.
		rig.WantEqual(t, "reset code", calls[0].Wait().Code, http2.ErrCodeEnhanceYourCalm)
		rig.Settled(t, sent.Load)
		rig.WantAtMost(t, "bytes buffered", r.Metric("buffered_bytes"), 2*budget)
		r.WaitMetricAtLeast(1, "refusals_total", "limit=buffer_budget")
		rig.WantStatus(t, bystander.Send(rig.Hello, true), "0")

		testkit.Check(t, peer.Conn.Close())
		r.WaitMetric(0, "buffered_bytes")
		r.WantServing()
	})
}

func TestSpentBufferBudgetSparesASlowReaderThatMoves(t *testing.T) {
	t.Parallel()
	r := rig.FrameMode.Start(t, func(r *rig.Rig) { r.Config.BufferBudget = 2 * rig.MiB })
	peer := r.Peer(http2.Setting{ID: http2.SettingInitialWindowSize, Val: 0})
	calls, sent := r.OpenEndless(peer, 1)
	rig.Settled(t, sent.Load)
	// This reader takes so little that its queue frees no memory, and still it moves.
	oldest, step := calls[0], 1
	for granted := step; r.Metric("refusals_total", "limit=buffer_budget") == 0; granted += step {
		if granted > 2000*step {
			t.Fatal("the budget was never spent")
		}
		held := r.Metric("buffered_bytes")
		peer.Open(testkit.CallFields("/test/Endless"), true).WaitHeaders()
		testkit.Eventually(t, "a reply to stall", func() bool { return r.Metric("buffered_bytes") > held || r.Metric("refusals_total") > 0 })
		testkit.Check(t, peer.WriteWindowUpdate(oldest.ID, uint32(step)))
		oldest.WaitBody(granted)
	}
	testkit.Check(t, peer.WriteWindowUpdate(oldest.ID, rig.MiB))
	oldest.WaitBody(len(oldest.Body) + rig.MiB)
}

func TestHeaderTimeoutIsCountedAndAnswered(t *testing.T) {
	testkit.InBubbleUnlessFull(t, func(t *testing.T) {
		r := rig.FrameMode.Start(t, func(r *rig.Rig) { r.Config.HeaderTimeout = time.Second })
		cutLine, cutPreface, cutBlock := r.Dial(r.Main), r.Dial(r.Main), r.Peer()
		rig.Write(t, cutLine, "GET /pa")
		rig.Write(t, cutPreface, http2.ClientPreface[:10])
		testkit.Check(t, cutBlock.WriteHeaders(http2.HeadersFrameParam{StreamID: 1, BlockFragment: []byte{0x82}}))
		rig.WantText(t, rig.WantClosed(t, cutLine), "HTTP/1.1 408 ", "SPLITPROXY_HEADER_TIMEOUT")
		rig.WantClosed(t, cutPreface)
		rig.WantClosed(t, cutBlock.Conn)
		testkit.Check(t, cutBlock.Conn.Close())
		r.WaitMetric(3, "refusals_total", "limit=header_timeout")
	})
}

func TestHeaderTimeoutClosesSlowStarts(t *testing.T) {
	testkit.InBubbleUnlessFull(t, func(t *testing.T) {
		r := rig.FrameMode.Start(t, func(r *rig.Rig) { r.Config.HeaderTimeout = time.Second })
		var slow []net.Conn
		for _, start := range []string{"", "G", "GET / HTTP/1.1\r\nHost: a", http2.ClientPreface[:10], http2.ClientPreface, "\x16\x03\x01\x02\x00\x01"} {
			for _, port := range []string{r.Main, r.Web} {
				conn := r.Dial(port)
				rig.Write(t, conn, start)
				slow = append(slow, conn)
			}
		}
		for _, secondRequest := range []string{"GET / HTTP/1.1\r\n", "GE"} {
			conn := r.Dial(r.Web)
			rig.Exchange(t, conn, rig.RawGet("/"))
			rig.Write(t, conn, secondRequest)
			slow = append(slow, conn)
		}
		crossed, halfFrame, halfBlock := r.Peer(), r.Peer(), r.Peer()
		rig.Write(t, crossed.Conn, "GET / HTTP/1.1\r\n")
		rig.Write(t, halfFrame.Conn, "\x00\x00\x20\x01\x05\x00\x00\x00\x01\x82")
		testkit.Check(t, halfBlock.WriteHeaders(http2.HeadersFrameParam{StreamID: 1, BlockFragment: []byte{0x82}}))

		for _, conn := range append(slow, crossed.Conn, halfFrame.Conn, halfBlock.Conn) {
			rig.WantClosed(t, conn)
		}
		rig.WantEqual(t, "connections at the backend", r.Backend.Counts().Connections, 1)
	})
}

func TestThousandsOfSilentConnectionsAreCheap(t *testing.T) {
	const count = 2000
	r := rig.FrameMode.Start(t, func(r *rig.Rig) { r.Config.HeaderTimeout = time.Hour })
	before := rig.LiveHeap()
	for range count {
		rig.DialTCP(t, r.Main)
	}
	r.WaitMetric(count, "open_connections")
	rig.WantAtMost(t, "heap for each, the client's end included", (rig.LiveHeap()-before)/count, 16*rig.KiB)
	r.WantServing()
}

func TestAClientThatNeverClosesKeepsItsPlaceForFiveSeconds(t *testing.T) {
	testkit.InBubble(t, func(t *testing.T) {
		r := rig.FrameMode.Start(t)
		rig.Exchange(t, r.Dial(r.Main), rig.RawGet("/"))
		time.Sleep(4 * time.Second)
		rig.WantEqual(t, "connections after 4 s", r.Metric("open_connections"), 1)
		time.Sleep(2 * time.Second)
		rig.WantEqual(t, "connections after 6 s", r.Metric("open_connections"), 0)
	})
}
