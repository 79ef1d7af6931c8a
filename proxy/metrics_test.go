package proxy_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"golang.org/x/net/http2"

	"github.com/splitproxy/splitproxy/internal/testkit"
)

func TestMetricsCountEachResult(t *testing.T) {
	over(t, bothModes, func(t *testing.T, top topology) {
		r := top.start(t)
		r.backend.HandleWeb("/missing", http.NotFound)
		r.backend.HandleWeb("/test/Call", func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Grpc-Status", "7") })
		peer, client := r.peer(), r.webClient(t, r.web, nil)
		wantEcho(t, peer)
		wantEcho(t, peer)
		wantEcho(t, testkit.ClientPeer(t, r.dial(r.web)))
		peer.Do(testkit.CallFields(testkit.FailMethod), hello)
		peer.Open(testkit.CallFields(testkit.WatchMethod), true).WaitHeaders().Cancel()
		peer.Do(testkit.WebFields("GET", "/"), nil)
		client.do("GET", "/missing", "")
		client.do("POST", "/test/Call", "", "Content-Type", "application/grpc-web+proto")
		testkit.Check(t, r.openSocket(r.main).CloseNow())
		r.waitMetric(0, "open_streams")
		r.backend.Kill()
		r.waitMetric(0, "pool_connections")
		wantEqual(t, "statuses", statuses(peer), "14 503")

		for labels, want := range map[string]int{
			"port=main protocol=grpc result=OK":                  2,
			"port=web protocol=grpc result=OK":                   1,
			"port=main protocol=grpc result=NotFound":            1,
			"port=main protocol=grpc result=Canceled":            1,
			"port=main protocol=grpc result=Unavailable":         1,
			"port=main protocol=web result=200":                  1,
			"port=main protocol=web result=503":                  1,
			"port=web protocol=web result=404":                   1,
			"port=web protocol=grpc-web result=PermissionDenied": 1,
			"port=main protocol=websocket result=101":            1,
			"": 11,
		} {
			r.waitMetric(want, "requests_total", strings.Fields(labels)...)
			r.waitMetric(want, "request_duration_seconds", strings.Fields(labels)...)
		}
		for _, pool := range []string{"pool=h2c", "pool=http1"} {
			r.waitMetric(1, "pool_dials_total", pool, "result=error")
		}
	})
}

func TestMetricsShowWhatIsOpen(t *testing.T) {
	over(t, bothModes, func(t *testing.T, top topology) {
		r := top.start(t)
		peer := r.peer()
		peer.Open(testkit.CallFields(testkit.WatchMethod), true).WaitHeaders()
		peer.Open(testkit.WebFields("GET", testkit.WatchPath), true).WaitHeaders()
		r.openSocket(r.web)
		r.openEndless(peer, 1)
		r.waitMetric(2, "open_streams", "port=main", "protocol=grpc")
		r.waitMetric(1, "open_streams", "port=main", "protocol=web")
		r.waitMetric(1, "open_streams", "port=web", "protocol=websocket")
		r.waitMetric(4, "open_streams")
		r.waitMetric(2, "open_connections")
		for pool, want := range map[string]int{"pool=h2c": 1, "pool=http1": 2} {
			r.waitMetric(want, "pool_connections", pool)
			r.waitMetric(want, "pool_dials_total", pool, "result=ok")
		}
		testkit.Eventually(t, "a stalled reply to show as buffered", func() bool { return r.metric("buffered_bytes") > 0 })
	})
}

func TestMetricsCountRetries(t *testing.T) {
	t.Parallel()
	r := frameMode.start(t, scriptedBackend)
	call := r.peer().Open(testkit.CallFields("/test/Call"), false).Send(hello, true)
	backend := r.backendPeer()
	testkit.Check(t, backend.WriteRSTStream(acceptCall(backend).Wait().ID, http2.ErrCodeRefusedStream))
	again := acceptCall(backend).Wait()
	answer(again, again.Body)
	wantStatus(t, call, "0")
	wantEqual(t, "echo", string(call.Body), string(hello))
	r.waitMetric(1, "pool_retries_total", "pool=h2c")
	r.waitMetric(1, "requests_total")
}

func TestMetricLabelsAreBounded(t *testing.T) {
	t.Parallel()
	r := frameMode.start(t, scriptedBackend)
	r.backend.HandleWeb("/odd", func(w http.ResponseWriter, r *http.Request) { w.Header().Set("Grpc-Status", r.URL.RawQuery) })
	peer := r.peer()
	var backend *testkit.Peer
	// series sends n rounds of values never seen before, and counts the series.
	sent := 0
	series := func(n int) (count int) {
		for range n {
			sent++
			odd := fmt.Sprint(1000 + sent)
			call := peer.Open(testkit.CallFields("/test/"+odd).With(":authority", odd), true)
			if backend == nil {
				backend = r.backendPeer()
			}
			acceptCall(backend).SendHeaders(replyFields.With("grpc-status", odd), true)
			wantStatus(t, call, odd)
			peer.Do(testkit.WebFields("M"+odd, "/"+odd, "content-type", "text/"+odd), nil)
			peer.Do(testkit.WebFields("POST", "/odd?"+odd, "content-type", "application/grpc-web+"+odd), nil)
		}
		r.waitMetric(3*sent, "requests_total")
		families, err := r.metrics.Gather()
		testkit.Check(t, err)
		for _, family := range families {
			count += len(family.GetMetric())
		}
		return count
	}
	first := series(2)
	wantEqual(t, "series", series(30), first)
}
