package proxy_test

import (
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"testing"
	"time"

	"golang.org/x/net/http2"
	"google.golang.org/grpc"

	"github.com/splitproxy/splitproxy/internal/testkit"
)

// wantClosed reads to the end of conn, however it ends, and returns what came.
func wantClosed(t *testing.T, conn net.Conn) string {
	t.Helper()
	rest, err := io.ReadAll(conn)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("the connection stayed open after %.100q", rest)
	}
	return string(rest)
}

func TestCallLimit(t *testing.T) {
	over(t, bothModes, func(t *testing.T, top topology) {
		r := top.start(t, func(r *rig) { r.config.MaxCalls = 2 })
		peer := r.peer()
		first := peer.Open(testkit.CallFields(testkit.WatchMethod), true).WaitHeaders()
		second := peer.Open(testkit.CallFields(testkit.EchoMethod), false).Send(hello, false).WaitBody(len(hello))

		refused := r.peer().Do(testkit.CallFields(testkit.EchoMethod), hello)
		wantStatus(t, refused, "8")
		wantText(t, refused.Final().Get("grpc-message"), "splitproxy: ", "MAX_CALLS")
		r.waitMetric(1, "refusals_total")
		r.waitMetric(1, "refusals_total", "limit=calls")
		wantEqual(t, "a web request's status", peer.Do(testkit.WebFields("GET", "/"), nil).Headers.Get(":status"), "200")

		first.Cancel()
		r.waitMetric(1, "open_streams")
		wantEcho(t, peer)
		wantStatus(t, second.Send(nil, true), "0")
	})
}

func TestWebRequestLimit(t *testing.T) {
	t.Parallel()
	r := frameMode.start(t, func(r *rig) { r.config.MaxWebRequests = 2 })
	peer, socket := r.peer(), r.openSocket(r.web)
	watch := peer.Open(testkit.WebFields("GET", testkit.WatchPath), true).WaitHeaders()
	r.eachWebClient(func(t *testing.T, client webClient) {
		got := client.do("GET", "/", "")
		wantEqual(t, "status", got.StatusCode, http.StatusServiceUnavailable)
		wantText(t, got.body, "splitproxy: ", "MAX_WEB_REQUESTS")
	})
	r.waitMetric(3, "refusals_total")
	r.waitMetric(3, "refusals_total", "limit=web_requests")
	wantEcho(t, peer)
	wantSocketEcho(t, socket)
	watch.Cancel()
	r.waitMetric(1, "open_streams")
	r.wantServing()
}

func TestTranslatedCallCountsAsAWebRequest(t *testing.T) {
	t.Parallel()
	r := frameMode.start(t, translating(), func(r *rig) { r.config.MaxCalls, r.config.MaxWebRequests = 1, 1 })
	peer := r.peer()
	peer.Open(testkit.WebFields("POST", testkit.WatchMethod, "content-type", webBinary), false).Send(hello, true).WaitHeaders()
	wantEqual(t, "a web request's status", peer.Do(testkit.WebFields("GET", "/"), nil).Headers.Get(":status"), "503")
	wantEcho(t, peer)
}

func TestConnectionLimit(t *testing.T) {
	t.Parallel()
	r := frameMode.start(t, func(r *rig) { r.config.MaxConnections = 2 })
	first, second := r.peer(), testkit.ClientPeer(t, r.dial(r.web))
	wantEcho(t, first)
	wantEcho(t, second)
	conn, peer := r.dial(r.web), r.peer()
	got, call := exchange(t, conn, rawGet("/")), peer.Do(testkit.CallFields(testkit.EchoMethod), hello)
	wantEqual(t, "status", got.StatusCode, http.StatusServiceUnavailable)
	wantStatus(t, call, "8")
	wantText(t, got.body, "splitproxy: ", "MAX_CONNECTIONS")
	wantText(t, call.Final().Get("grpc-message"), "splitproxy: ", "MAX_CONNECTIONS")
	wantClosed(t, conn)
	wantClosed(t, peer.Conn)
	r.waitMetric(2, "refusals_total", "limit=connections")
	wantEcho(t, first)
	testkit.Check(t, second.Conn.Close())
	r.waitMetric(1, "open_connections")
	r.wantServing()
}

func TestSilentConnectionsMakeRoomAtTheLimit(t *testing.T) {
	t.Parallel()
	r := frameMode.start(t, func(r *rig) { r.config.MaxConnections, r.config.HeaderTimeout = 2, time.Hour })
	working, silent := r.peer(), r.dial(r.main)
	r.waitMetric(2, "open_connections")
	r.wantServing()
	wantClosed(t, silent)
	wantEcho(t, working)
}

func TestOldestSilentConnectionMakesRoom(t *testing.T) {
	t.Parallel()
	r := frameMode.start(t, func(r *rig) { r.config.MaxConnections, r.config.HeaderTimeout = 2, time.Hour })
	older, newer := r.dial(r.main), r.dial(r.main)
	r.waitMetric(2, "open_connections")
	wantEcho(t, r.peer())
	wantEqual(t, "status on the newer", exchange(t, newer, rawGet("/")).StatusCode, http.StatusOK)
	wantClosed(t, older)
	r.waitMetric(1, "refusals_total", "limit=connections")
}

func TestFewConnectionsAreKeptPastTheLimit(t *testing.T) {
	t.Parallel()
	const spare = 128
	r := frameMode.start(t, func(r *rig) { r.config.MaxConnections, r.config.HeaderTimeout = 1, time.Hour })
	working := r.peer()
	var extra []net.Conn
	for range 2 * spare {
		extra = append(extra, r.dial(r.main))
	}
	for range 10 {
		wantAtMost(t, "open connections", r.metric("open_connections"), 1+spare)
		time.Sleep(moment / 5)
	}
	for _, conn := range extra {
		wantClosed(t, conn)
	}
	wantEqual(t, "those closed at once are counted", r.metric("refusals_total", "limit=connections") > 0, true)
	wantEcho(t, working)

	// The spare places are free again, and have not become ordinary ones.
	r.waitMetric(1, "open_connections")
	wantEqual(t, "status", exchange(t, r.dial(r.main), rawGet("/")).StatusCode, http.StatusServiceUnavailable)
}

func TestMessageModeTakesFewerCallsByDefault(t *testing.T) {
	t.Parallel()
	r := messageMode.start(t)
	peer := r.peer()
	for range 2000 {
		peer.Open(testkit.CallFields(testkit.WatchMethod), true)
	}
	wantStatus(t, peer.Do(testkit.CallFields(testkit.EchoMethod), hello), "8")
	r.waitMetric(2000, "open_streams")
}

func TestMessageLimitsCountUnderTheirLabels(t *testing.T) {
	t.Parallel()
	r := messageMode.start(t, func(r *rig) { r.config.MaxMessageSize, r.config.MessageBudget = kib, 64*kib })
	peer := r.peer()
	wantStatus(t, peer.Do(testkit.CallFields(testkit.EchoMethod), testkit.Message(make([]byte, kib+1))), "8")
	r.waitMetric(1, "refusals_total", "limit=message_size")
	wantStatus(t, peer.Do(testkit.CallFields(testkit.EchoMethod, "x-large", incompressible(100*kib)), hello), "8")
	r.waitMetric(1, "refusals_total", "limit=message_budget")
	wantEcho(t, peer)
}

func TestOldestStalledMessageGivesWay(t *testing.T) {
	t.Parallel()
	const size = mib
	r := messageMode.start(t, func(r *rig) { r.config.MaxMessageSize, r.config.MessageBudget = size, 4*size+size/2 })
	r.backend.HandleGRPC("/test/Swallow", func(stream grpc.ServerStream) error { return stream.RecvMsg(new([]byte)) })
	peer, message := r.peer(), testkit.Message(make([]byte, size))
	var stalled []*testkit.Stream
	for range 4 {
		stalled = append(stalled, peer.Open(testkit.CallFields("/test/Swallow"), false).Send(message[:size], false))
	}
	peer.Sync()
	time.Sleep(time.Second + moment)
	wantStatus(t, peer.Do(testkit.CallFields("/test/Swallow"), message), "0")
	wantStatus(t, stalled[0], "8")
	wantStatus(t, stalled[3].Send(message[size:], true), "0")
}

func TestStreamLimit(t *testing.T) {
	t.Parallel()
	r := frameMode.start(t)
	peer := r.peer()
	limit := int(peer.Settings[http2.SettingMaxConcurrentStreams])
	wantEqual(t, "advertised limit", limit, 4096)
	first := peer.Open(testkit.CallFields(testkit.EchoMethod), false)
	for range limit - 1 {
		peer.Open(testkit.CallFields(testkit.EchoMethod), false)
	}
	wantEqual(t, "reset code", peer.Do(testkit.CallFields(testkit.EchoMethod), hello).Code, http2.ErrCodeRefusedStream)
	r.waitMetric(1, "refusals_total")
	r.waitMetric(1, "refusals_total", "limit=streams")
	r.wantServing()
	wantStatus(t, first.Send(hello, true), "0")
	wantEcho(t, peer)
}

func TestSpentBufferBudgetEndsTheLongestStalled(t *testing.T) {
	over(t, bothModes, func(t *testing.T, top topology) {
		const budget = mib
		r := top.start(t, func(r *rig) { r.config.BufferBudget = budget })
		quiet := r.peer()
		bystander := quiet.Open(testkit.CallFields(testkit.EchoMethod), false).Send(hello, false).WaitBody(len(hello))

		peer := r.peer(http2.Setting{ID: http2.SettingInitialWindowSize, Val: 0})
		calls, sent := r.openEndless(peer, 1)
		settled(t, sent.Load)
		for range 100 {
			calls = append(calls, peer.Open(testkit.CallFields("/test/Endless"), true).WaitHeaders())
		}
		// Trailers would queue behind the stalled bytes. Clients read this reset as RESOURCE_EXHAUSTED.
		wantEqual(t, "reset code", calls[0].Wait().Code, http2.ErrCodeEnhanceYourCalm)
		settled(t, sent.Load)
		wantAtMost(t, "bytes buffered", r.metric("buffered_bytes"), 2*budget)
		wantEqual(t, "refusals are counted", r.metric("refusals_total", "limit=buffer_budget") > 0, true)
		wantStatus(t, bystander.Send(hello, true), "0")

		testkit.Check(t, peer.Conn.Close())
		r.waitMetric(0, "buffered_bytes")
		r.wantServing()
	})
}

func TestSpentBufferBudgetSparesASlowReaderThatMoves(t *testing.T) {
	t.Parallel()
	r := frameMode.start(t, func(r *rig) { r.config.BufferBudget = 2 * mib })
	peer := r.peer(http2.Setting{ID: http2.SettingInitialWindowSize, Val: 0})
	calls, sent := r.openEndless(peer, 1)
	settled(t, sent.Load)
	// This reader takes so little that its queue frees no memory, and still it moves.
	oldest, step := calls[0], 1
	for granted := step; r.metric("refusals_total", "limit=buffer_budget") == 0; granted += step {
		if granted > 200*step {
			t.Fatal("the budget was never spent")
		}
		held := r.metric("buffered_bytes")
		peer.Open(testkit.CallFields("/test/Endless"), true).WaitHeaders()
		testkit.Eventually(t, "a reply to stall", func() bool { return r.metric("buffered_bytes") > held || r.metric("refusals_total") > 0 })
		testkit.Check(t, peer.WriteWindowUpdate(oldest.ID, uint32(step)))
		oldest.WaitBody(granted)
	}
	testkit.Check(t, peer.WriteWindowUpdate(oldest.ID, mib))
	oldest.WaitBody(len(oldest.Body) + mib)
}

func TestHeaderTimeoutIsCountedAndAnswered(t *testing.T) {
	t.Parallel()
	r := frameMode.start(t, func(r *rig) { r.config.HeaderTimeout = time.Second })
	cutLine, cutPreface, cutBlock := r.dial(r.main), r.dial(r.main), r.peer()
	write(t, cutLine, "GET /pa")
	write(t, cutPreface, http2.ClientPreface[:10])
	testkit.Check(t, cutBlock.WriteHeaders(http2.HeadersFrameParam{StreamID: 1, BlockFragment: []byte{0x82}}))
	wantText(t, wantClosed(t, cutLine), "HTTP/1.1 408 ", "SPLITPROXY_HEADER_TIMEOUT")
	wantClosed(t, cutPreface)
	wantClosed(t, cutBlock.Conn)
	testkit.Check(t, cutBlock.Conn.Close())
	r.waitMetric(3, "refusals_total", "limit=header_timeout")
}

func TestHeaderTimeoutClosesSlowStarts(t *testing.T) {
	t.Parallel()
	r := frameMode.start(t, func(r *rig) { r.config.HeaderTimeout = time.Second })
	var slow []net.Conn
	for _, start := range []string{"", "G", "GET / HTTP/1.1\r\nHost: a", http2.ClientPreface[:10], http2.ClientPreface, "\x16\x03\x01\x02\x00\x01"} {
		for _, port := range []string{r.main, r.web} {
			conn := r.dial(port)
			write(t, conn, start)
			slow = append(slow, conn)
		}
	}
	for _, secondRequest := range []string{"GET / HTTP/1.1\r\n", "GE"} {
		conn := r.dial(r.web)
		exchange(t, conn, rawGet("/"))
		write(t, conn, secondRequest)
		slow = append(slow, conn)
	}
	crossed, halfFrame, halfBlock := r.peer(), r.peer(), r.peer()
	write(t, crossed.Conn, "GET / HTTP/1.1\r\n")
	write(t, halfFrame.Conn, "\x00\x00\x20\x01\x05\x00\x00\x00\x01\x82")
	testkit.Check(t, halfBlock.WriteHeaders(http2.HeadersFrameParam{StreamID: 1, BlockFragment: []byte{0x82}}))

	for _, conn := range append(slow, crossed.Conn, halfFrame.Conn, halfBlock.Conn) {
		wantClosed(t, conn)
	}
	wantEqual(t, "connections at the backend", r.backend.Counts().Connections, 1)
}

func TestThousandsOfSilentConnectionsAreCheap(t *testing.T) {
	const count = 2000
	r := frameMode.start(t, func(r *rig) { r.config.HeaderTimeout = time.Hour })
	before := liveHeap()
	for range count {
		dialTCP(t, r.main)
	}
	r.waitMetric(count, "open_connections")
	wantAtMost(t, "heap for each, the client's end included", (liveHeap()-before)/count, 16*kib)
	r.wantServing()
}
