package proxy_test

import (
	"fmt"
	"net/http"
	"slices"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/splitproxy/splitproxy/internal/testkit"
)

func byMethod(r *rig) { r.config.MethodMetrics = true }

// methodLabels returns the values of the label method, once all calls have ended.
func (r *rig) methodLabels() (names []string) {
	r.waitMetric(0, "open_streams")
	families, err := r.metrics.Gather()
	testkit.Check(r.t, err)
	for _, family := range families {
		for _, series := range family.GetMetric() {
			for _, label := range series.GetLabel() {
				if label.GetName() == "method" {
					names = append(names, label.GetValue())
				}
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func TestOnlyAnsweredMethodsGetALabel(t *testing.T) {
	over(t, bothModes, func(t *testing.T, top topology) {
		r := top.start(t, byMethod, translating())
		r.backend.HandleGRPC("/test/Guarded", func(grpc.ServerStream) error { return status.Error(codes.Unauthenticated, "") })
		r.backend.HandleGRPC("/test/Odd{name}", func(grpc.ServerStream) error { return nil })
		peer := r.peer()
		wantEcho(t, peer)
		for _, method := range []string{testkit.FailMethod, "/test/Unknown", "/test/Guarded", "/test/Odd{name}", "/test/" + padding(kib)} {
			peer.Do(testkit.CallFields(method), hello)
		}
		peer.Open(testkit.CallFields(testkit.WatchMethod), true).WaitHeaders().Cancel()
		peer.Open(testkit.CallFields(testkit.EndlessMethod), true).WaitBody(1).Cancel()
		peer.Do(testkit.WebFields("GET", "/test/Page"), nil)
		peer.Do(testkit.WebFields("POST", testkit.EchoMethod, "content-type", webBinary), hello)
		wantList(t, "labels", r.methodLabels(), testkit.EchoMethod, testkit.EndlessMethod, testkit.FailMethod, "other")

		// A method that is known counts its failures too.
		r.backend.Kill()
		peer.Do(testkit.CallFields(testkit.EchoMethod), hello)
		r.waitMetric(2, "method_requests_total", "method="+testkit.EchoMethod, "result=OK")
		r.waitMetric(1, "method_requests_total", "method="+testkit.EchoMethod, "result=Unavailable")
		r.waitMetric(3, "method_duration_seconds", "method="+testkit.EchoMethod)
		r.waitMetric(5, "method_requests_total", "method=other")
	})
}

// A single-page application answers every path with 200.
func TestAPageEarnsAMethodNoLabel(t *testing.T) {
	over(t, bothModes, func(t *testing.T, top topology) {
		r := top.start(t, byMethod, streamingBackend(func(w http.ResponseWriter, _ *http.Request) { flush(w, "<html>") }))
		peer := r.peer()
		peer.Do(testkit.CallFields("/made.Up/Call"), nil)
		peer.Do(testkit.WebFields("POST", "/made.Up/WebCall", "content-type", webBinary), nil)
		wantList(t, "labels", r.methodLabels(), "other")
	})
}

func TestMethodLabelsAreCapped(t *testing.T) {
	over(t, bothModes, func(t *testing.T, top topology) {
		const limit, extra = 256, 10
		r := top.start(t, byMethod)
		peer := r.peer()
		for i := range limit + extra {
			method := fmt.Sprint("/test/Method", i)
			r.backend.HandleGRPC(method, func(grpc.ServerStream) error { return nil })
			wantStatus(t, peer.Do(testkit.CallFields(method), nil), "0")
		}
		wantEqual(t, "labels", len(r.methodLabels()), limit+1)
		r.waitMetric(extra, "method_requests_total", "method=other")
	})
}

func TestNoMethodMetricsByDefault(t *testing.T) {
	t.Parallel()
	r := frameMode.start(t, withAccessLog)
	wantEcho(t, r.peer())
	wantList(t, "labels", r.methodLabels())
}

func TestTimeToHeadersIsRecordedOnceAndBeforeTheEnd(t *testing.T) {
	over(t, bothModes, func(t *testing.T, top topology) {
		const name = "response_headers_seconds"
		r := top.start(t)
		r.backend.HandleWeb("/hints", func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusEarlyHints) })
		peer := r.peer()
		peer.Open(testkit.CallFields(testkit.WatchMethod), true).WaitHeaders()
		peer.Open(testkit.WebFields("GET", testkit.WatchPath), true).WaitHeaders()
		r.waitMetric(1, name, "port=main", "protocol=grpc")
		r.waitMetric(1, name, "port=main", "protocol=web")
		wantEqual(t, "finished requests", r.metric("request_duration_seconds"), 0)

		peer.Do(testkit.CallFields(testkit.FailMethod), hello)
		exchange(t, r.dial(r.web), rawGet("/hints"))
		r.waitMetric(2, name, "protocol=grpc")
		r.waitMetric(1, name, "port=web", "protocol=web")

		// The proxy's own errors say nothing of the backend's latency.
		r.backend.Kill()
		r.waitMetric(0, "pool_connections")
		wantEqual(t, "statuses", statuses(peer), "14 503")
		r.waitMetric(0, "open_streams")
		wantEqual(t, "samples", r.metric(name), 4)
	})
}
