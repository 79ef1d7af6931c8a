package report

import (
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/splitproxy/splitproxy/bench/internal/load"
	"github.com/splitproxy/splitproxy/bench/internal/subject"
	"github.com/splitproxy/splitproxy/internal/testkit"
)

func TestSummaryIgnoresOutliersAndEmptyRounds(t *testing.T) {
	if got, want := summarise([]float64{1000, 3, math.NaN(), 1, 4, 2}), (spread{2, 3, 4}); got != want {
		t.Errorf("got %v, want %v", got, want)
	}
	if got, want := summarise([]float64{10, 20}), (spread{12.5, 15, 17.5}); got != want {
		t.Errorf("got %v, want %v", got, want)
	}
	if got := summarise([]float64{math.NaN()}); got.known() {
		t.Errorf("got %v from no figures", got)
	}
}

// result has one round for each value, with that value as every figure.
func result(kind subject.Kind, generator string, values ...float64) *Result {
	r := NewResult(string(kind), generator, kind)
	for _, v := range values {
		r.Rounds = append(r.Rounds, Round{Calls: 1, CPU: v, Rate: v, Held: v})
	}
	return r
}

// timed has one round for each latency, with so many samples of it.
func timed(kind subject.Kind, samples int64, latencies ...time.Duration) *Result {
	r := NewResult(string(kind), "", kind)
	for _, microseconds := range latencies {
		tally := load.Tally{Latency: load.NewHistogram()}
		_ = tally.Latency.RecordValues(int64(microseconds*time.Microsecond), samples)
		r.Add(Sample{Tally: tally})
	}
	return r
}

func failing(r *Result) *Result {
	r.Errors["web: EOF"] = 1
	return r
}

func TestVerdicts(t *testing.T) {
	ours := func(values ...float64) *Result { return result(subject.Splitproxy, "a", values...) }
	haproxy := result(subject.HAProxy, "a", 10, 10, 10)
	baseline := ours(4, 4, 4)
	baseline.Subject = Baseline
	aside := result(subject.HAProxy, "a", 1, 1, 1)
	aside.Aside = true
	cheap, fast, tail := Target{CPU, 0.9, subject.Peers}, Target{Flow, 0.9, subject.Peers}, Target{P99, 1, subject.Peers}
	for name, test := range map[string]struct {
		target  Target
		results []*Result
		want    string
	}{
		"below":           {cheap, []*Result{ours(5, 5, 5), haproxy}, "0.50× (0.50 to 0.50) | met"},
		"above":           {cheap, []*Result{ours(12, 12, 12), haproxy}, "(1.20 to 1.20) | " + missed},
		"astride":         {cheap, []*Result{ours(7, 8, 12), haproxy}, "| tie"},
		"slow":            {fast, []*Result{ours(5, 5, 5), haproxy}, missed},
		"absolute":        {Target{Metric: Held, Limit: 6}, []*Result{ours(5)}, "5.00 MiB (5.00 to 5.00) | met"},
		"our errors":      {cheap, []*Result{failing(ours(1, 1, 1)), haproxy}, failed},
		"no peer":         {cheap, []*Result{ours(5, 5, 5)}, unmeasured},
		"best peer":       {cheap, []*Result{ours(5, 5, 5), haproxy, result(subject.Nginx, "a", 4, 4, 4)}, "nginx | 1.25×"},
		"a peer's errors": {cheap, []*Result{ours(5, 5, 5), haproxy, failing(result(subject.Nginx, "a", 1, 1, 1))}, "haproxy; nginx had errors | 0.50×"},
		"baseline":        {cheap, []*Result{ours(5, 5, 5), haproxy, baseline}, "baseline | 1.25× (1.25 to 1.25) | " + missed},
		"worse generator": {cheap, []*Result{
			ours(5, 5, 5), haproxy, result(subject.Splitproxy, "b", 4, 4, 4), result(subject.HAProxy, "b", 4, 4, 4),
		}, "1.00× (1.00 to 1.00) | " + missed},
		"one stall": {tail, []*Result{
			timed(subject.Splitproxy, 1000, 100, 100, 50_000, 100, 100), timed(subject.HAProxy, 1000, 200, 200, 200, 200, 200),
		}, "0.50× (0.50 to 0.50) | met"},
		"rounds astride": {tail, []*Result{
			timed(subject.Splitproxy, 1000, 120, 180, 240), timed(subject.HAProxy, 1000, 200, 200, 200),
		}, "0.90× (0.75 to 1.05) | tie"},
		"short rounds are pooled": {tail, []*Result{
			timed(subject.Splitproxy, 500, 100, 100, 400), timed(subject.HAProxy, 500, 200, 200, 200),
		}, "2.00× (2.00 to 2.00) | " + missed},
		"an aside is no rival": {cheap, []*Result{ours(5, 5, 5), haproxy, aside}, "| haproxy | 0.50×"},
	} {
		got := squeezed(verdicts([]*Shape{{Targets: []Target{test.target}, Results: test.results}}))
		if !strings.Contains(got, test.want) {
			t.Errorf("%s: no %q in %s", name, test.want, got)
		}
	}
}

func TestOnlyTheRarestPercentileIsPooled(t *testing.T) {
	r := timed(subject.Splitproxy, 2000, 100, 100, 900, 100, 100)
	if usual, rare := number(P99.value(r)), number(p999.value(r)); usual != "100" || rare != "900" {
		t.Errorf("p99 is %s and p99.9 is %s, want 100 and 900", usual, rare)
	}
}

func TestCPUIsJudgedBesideTheFloorAndTheIndependentGenerator(t *testing.T) {
	r := &Report{Shapes: []*Shape{{Family: Cost, Title: "Web", Headline: true, Targets: []Target{{CPU, 0.5, subject.Peers}}, Results: []*Result{
		result(subject.TCPCopy, "wrk", 3), result(subject.Splitproxy, "wrk", 7), result(subject.HAProxy, "wrk", 10),
		result(subject.TCPCopy, "ours", 6), result(subject.Splitproxy, "ours", 9), result(subject.HAProxy, "ours", 10),
	}}}}
	got := squeezed(r.summary(Cost) + r.headline(""))
	for _, want := range []string{missed + " | 0.60× |", "Web, under ours | 9.00 | 10.0 (haproxy) | 0.90×; 0.70× under wrk |"} {
		if !strings.Contains(got, want) {
			t.Errorf("no %q in %s", want, got)
		}
	}
}

func squeezed(text string) string { return strings.Join(strings.Fields(text), " ") }

func tailShape(samples int64) *Shape {
	return &Shape{Name: "busy", Family: Tail, Headline: true, Targets: []Target{{P99, 1, subject.Peers}}, Results: []*Result{
		timed(subject.Direct, samples, 10), timed(subject.Direct, samples, 12), timed(subject.Splitproxy, samples, 16), timed(subject.HAProxy, samples, 20),
	}}
}

func TestAPercentileNeedsTenSamplesBeyondIt(t *testing.T) {
	for samples, want := range map[int64]int{999: 1, 1000: 2, 9999: 2, 10_000: 3} {
		if got := addedLatency([]*Shape{tailShape(samples)}); strings.Count(got, "5.00 ± 2.00") != want {
			t.Errorf("%d samples: want %d percentiles in\n%s", samples, want, got)
		}
	}
}

func TestEachFamilyPublishesOnlyItsOwn(t *testing.T) {
	root, pages := t.TempDir(), []string{"README.md", "docs/performance.md", "docs/results.md"}
	testkit.Check(t, os.Mkdir(filepath.Join(root, "docs"), 0o755))
	for _, page := range pages {
		text, err := os.ReadFile(filepath.Join("../../..", page))
		testkit.Check(t, err)
		testkit.Check(t, os.WriteFile(filepath.Join(root, page), text, 0o644))
	}
	cost := func(value float64) *Shape {
		baseline := result(subject.Splitproxy, "wrk", 33.3)
		baseline.Subject = Baseline
		return &Shape{Name: "cheap", Family: Cost, Headline: true, Targets: []Target{{CPU, 1, subject.Peers}},
			Results: []*Result{result(subject.Splitproxy, "wrk", value), result(subject.HAProxy, "wrk", 99), baseline}}
	}
	for _, s := range []*Shape{cost(1111e3), tailShape(1000), cost(2222e3), {Family: Memory}, {Family: Transfer}} {
		testkit.Check(t, (&Report{Shapes: []*Shape{s}}).Publish(root))
	}
	for _, page := range pages {
		data, err := os.ReadFile(filepath.Join(root, page))
		testkit.Check(t, err)
		for figure, want := range map[string]bool{"| 5.00 ": true, "2,220,000": true, "1,110,000": false, "33.3": false} {
			if strings.Contains(string(data), figure) != want {
				t.Errorf("%s has %q: %v", page, figure, !want)
			}
		}
	}
	if _, err := os.Stat(filepath.Join(root, "docs", plotFile)); err != nil {
		t.Error(err)
	}
}

func TestAnOpenBlockIsRefused(t *testing.T) {
	file := filepath.Join(t.TempDir(), "page.md")
	testkit.Check(t, os.WriteFile(file, []byte("<!-- bench:a -->\nprose\n<!-- bench:b -->\n<!-- end -->"), 0o644))
	if err := editBlock(file, "a", strings.ToUpper); err == nil {
		t.Error("the prose was replaced")
	}
}
