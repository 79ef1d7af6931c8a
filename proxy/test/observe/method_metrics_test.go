package observe_test

import (
	"fmt"
	"net/http"
	"slices"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/splitproxy/splitproxy/internal/testkit"
	"github.com/splitproxy/splitproxy/internal/testkit/rig"
)

func byMethod(r *rig.Rig) { r.Config.MethodMetrics = true }

// methodLabels returns the values of the label method, once all calls have ended.
func methodLabels(r *rig.Rig) (names []string) {
	r.WaitMetric(0, "open_streams")
	families, err := r.Metrics.Gather()
	testkit.Check(r.T, err)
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
	rig.Over(t, rig.BothModes, func(t *testing.T, top rig.Topology) {
		r := top.Start(t, byMethod, rig.Translating())
		r.Backend.HandleGRPC("/test/Guarded", func(grpc.ServerStream) error { return status.Error(codes.Unauthenticated, "") })
		r.Backend.HandleGRPC("/test/Odd{name}", func(grpc.ServerStream) error { return nil })
		peer := r.Peer()
		rig.WantEcho(t, peer)
		for _, method := range []string{testkit.FailMethod, "/test/Unknown", "/test/Guarded", "/test/Odd{name}", "/test/" + rig.Padding(rig.KiB)} {
			peer.Do(testkit.CallFields(method), rig.Hello)
		}
		peer.Open(testkit.CallFields(testkit.WatchMethod), true).WaitHeaders().Cancel()
		peer.Open(testkit.CallFields(testkit.EndlessMethod), true).WaitBody(1).Cancel()
		peer.Do(testkit.WebFields("GET", "/test/Page"), nil)
		peer.Do(testkit.WebFields("POST", testkit.EchoMethod, "content-type", rig.WebBinary), rig.Hello)
		rig.WantList(t, "labels", methodLabels(r), testkit.EchoMethod, testkit.EndlessMethod, testkit.FailMethod, "other")

		// A method that is known counts its failures too.
		call := peer.Open(testkit.CallFields(testkit.EchoMethod), false).Send(rig.Hello, false).WaitBody(len(rig.Hello))
		r.Backend.Kill()
		call.Wait()
		r.WaitMetric(2, "method_requests_total", "method="+testkit.EchoMethod, "result=OK")
		r.WaitMetric(1, "method_requests_total", "method="+testkit.EchoMethod, "result=Unavailable")
		r.WaitMetric(3, "method_duration_seconds", "method="+testkit.EchoMethod)
		r.WaitMetric(5, "method_requests_total", "method=other")
	})
}

// A single-page application answers every path with 200.
func TestAPageEarnsAMethodNoLabel(t *testing.T) {
	rig.Over(t, rig.BothModes, func(t *testing.T, top rig.Topology) {
		r := top.Start(t, byMethod, rig.StreamingBackend(func(w http.ResponseWriter, _ *http.Request) { rig.Flush(w, "<html>") }))
		peer := r.Peer()
		peer.Do(testkit.CallFields("/made.Up/Call"), nil)
		peer.Do(testkit.WebFields("POST", "/made.Up/WebCall", "content-type", rig.WebBinary), nil)
		rig.WantList(t, "labels", methodLabels(r), "other")
	})
}

func TestMethodLabelsAreCapped(t *testing.T) {
	rig.Over(t, rig.BothModes, func(t *testing.T, top rig.Topology) {
		const limit, extra = 256, 10
		r := top.Start(t, byMethod)
		peer := r.Peer()
		for i := range limit + extra {
			method := fmt.Sprint("/test/Method", i)
			r.Backend.HandleGRPC(method, func(grpc.ServerStream) error { return nil })
			rig.WantStatus(t, peer.Do(testkit.CallFields(method), nil), "0")
		}
		rig.WantEqual(t, "labels", len(methodLabels(r)), limit+1)
		r.WaitMetric(extra, "method_requests_total", "method=other")
	})
}

func TestNoMethodMetricsByDefault(t *testing.T) {
	t.Parallel()
	r := rig.FrameMode.Start(t, rig.WithAccessLog)
	rig.WantEcho(t, r.Peer())
	rig.WantList(t, "labels", methodLabels(r))
}

func TestTimeToHeadersIsRecordedOnceAndBeforeTheEnd(t *testing.T) {
	rig.Over(t, rig.BothModes, func(t *testing.T, top rig.Topology) {
		const name = "response_headers_seconds"
		r := top.Start(t, rig.AsTwoBackends)
		r.Backend.HandleWeb("/hints", func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusEarlyHints) })
		peer := r.Peer()
		peer.Open(testkit.CallFields(testkit.WatchMethod), true).WaitHeaders()
		peer.Open(testkit.WebFields("GET", testkit.WatchPath), true).WaitHeaders()
		r.WaitMetric(1, name, "port=main", "protocol=grpc")
		r.WaitMetric(1, name, "port=main", "protocol=web")
		rig.WantEqual(t, "finished requests", r.Metric("request_duration_seconds"), 0)

		peer.Do(testkit.CallFields(testkit.FailMethod), rig.Hello)
		rig.Exchange(t, r.Dial(r.Web), rig.RawGet("/hints"))
		r.WaitMetric(2, name, "protocol=grpc")
		r.WaitMetric(1, name, "port=web", "protocol=web")

		// The proxy's own errors say nothing of the backend's latency.
		r.Backend.Kill()
		r.WaitMetric(0, "pool_connections")
		rig.WantEqual(t, "statuses", rig.Statuses(peer), "14 503")
		r.WaitMetric(0, "open_streams")
		rig.WantEqual(t, "samples", r.Metric(name), 4)
	})
}
