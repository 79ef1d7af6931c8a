package report

import (
	"math"
	"os"
	"path/filepath"
	"regexp"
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
func result(kind subject.Kind, values ...float64) *Result {
	r := NewResult(string(kind), kind)
	for _, v := range values {
		r.Rounds = append(r.Rounds, Round{Calls: 1, CPU: v, P99: v, Rate: v, Idle: 5, Held: 5 + v, Peak: v})
	}
	return r
}

func TestVerdicts(t *testing.T) {
	ours := func(values ...float64) *Result { return result(subject.Splitproxy, values...) }
	haproxy := result(subject.HAProxy, 10, 10, 10)
	failing := ours(1, 1, 1)
	failing.Errors["gRPC: wrong body"] = 1
	sloppy := result(subject.Nghttpx, 1, 1, 1)
	sloppy.Errors["web: EOF"] = 1
	dead := result(subject.Nginx, 0, 0, 0)
	dead.Rounds = make([]Round, 3)
	in := func(name string, results ...*Result) []*Shape { return []*Shape{{Name: name, Results: results}} }

	for name, test := range map[string]struct {
		shapes          []*Shape
		target, verdict string
	}{
		"under the limit":     {in(GRPC, ours(7, 7, 7), haproxy), "CPU ≤ 0.75×", met},
		"ahead, but too slim": {in(GRPC, ours(9, 9, 9), haproxy), "CPU ≤ 0.75×", missed},
		"within the spread":   {in(WebHTTP1, ours(8, 9, 12), haproxy), "CPU", tie},
		"drift cancels":       {in(WebHTTP1, ours(9, 18, 36), result(subject.HAProxy, 10, 20, 40)), "CPU", met},
		"the best rival":      {in(WebHTTP1, ours(9, 9, 9), haproxy, result(subject.Nghttpx, 8, 8, 8)), "CPU", missed},
		"the floor is none":   {in(WebHTTP1, ours(9, 9, 9), haproxy, result(subject.TCPCopy, 1, 1, 1)), "CPU", met},
		"a dead rival":        {in(WebHTTP1, ours(9, 9, 9), haproxy, dead), "CPU", met},
		"a rival with errors": {in(WebHTTP1, ours(9, 9, 9), haproxy, sloppy), "CPU", met},
		"one port lags":       {append(in(OnePort, ours(8, 8, 8)), in(TwoPorts, ours(10, 10, 10))...), "throughput", missed},
		"two ports fail":      {append(in(OnePort, ours(8, 8, 8)), in(TwoPorts, failing)...), "throughput", failed},
		"no rival":            {in(WebHTTP1, ours(1, 1, 1)), "CPU", unmeasured},
		"more is better":      {in(Large, ours(12, 12, 12), haproxy), "throughput", met},
		"the fastest rival":   {in(Large, ours(12, 12, 12), haproxy, result(subject.Nginx, 13, 13, 13)), "throughput", missed},
		"fast but wrong":      {in(WebHTTP1, failing, haproxy), "CPU", failed},
		"too much memory":     {in(ManyWatches, ours(65, 65, 65)), "peak", missed},
		"linear growth":       {append(in(FewWatches, ours(2, 2, 2)), in(ManyWatches, ours(19, 19, 19))...), "growth", met},
		"worse than linear":   {append(in(FewWatches, ours(2, 2, 2)), in(ManyWatches, ours(21, 21, 21))...), "growth", missed},
	} {
		t.Run(name, func(t *testing.T) {
			table := (&Report{Shapes: test.shapes}).Targets()
			_, row, _ := strings.Cut(table, "| "+test.target)
			if cells := strings.Split(row, "|"); len(cells) < 4 || strings.TrimSpace(cells[3]) != test.verdict {
				t.Errorf("want %q for %s in\n%s", test.verdict, test.target, table)
			}
		})
	}
}

func TestBoldMarksTheBestProxyAndItsTies(t *testing.T) {
	shape := Shape{Results: []*Result{
		result(subject.TCPCopy, 1, 1, 1), result(subject.Splitproxy, 8, 10, 12),
		result(subject.HAProxy, 10, 11, 12), result(subject.Nginx, 12, 12, 12),
	}}
	for i, want := range []string{"1.00 ±0%", "**10.0** ±10%", "**11.0** ±5%", "12.0 ±0%"} {
		if got := shape.column("", cpu).cell(shape.Results[i]); got != want {
			t.Errorf("%s: got %q, want %q", shape.Results[i].Subject, got, want)
		}
	}
}

func TestSubjectWithErrorsIsNeverBold(t *testing.T) {
	for _, value := range []float64{1, 10} {
		failing, sound := result(subject.HAProxy, value), result(subject.Nginx, 10)
		failing.Errors["web: EOF"] = 1
		shape := Shape{Results: []*Result{failing, sound}}
		if theirs, best := shape.marked(cpu, failing), shape.marked(cpu, sound); strings.Contains(theirs, "*") || best != "**10.0**" {
			t.Errorf("got %s with errors and %s without", theirs, best)
		}
		if alone := (&Shape{Results: []*Result{failing}}).marked(cpu, failing); strings.Contains(alone, "*") {
			t.Errorf("got %s alone", alone)
		}
	}
}

func TestPublishRewritesOnlyItsBlocks(t *testing.T) {
	root := t.TempDir()
	readme, manual := filepath.Join(root, "README.md"), filepath.Join(root, "docs", "performance.md")
	testkit.Check(t, os.Mkdir(filepath.Dir(manual), 0o755))
	testkit.Check(t, os.WriteFile(readme, []byte("above\n<!-- bench:headline -->\nstale\n<!-- end -->\nbelow\n"), 0o644))
	testkit.Check(t, os.WriteFile(manual, []byte("<!-- bench:targets -->\nstale<!-- end -->\n<!-- bench:peer-wins --><!-- end -->"), 0o644))
	old := result(subject.Splitproxy, 99)
	old.Subject = "stale"
	r := Report{Shapes: []*Shape{{Name: GRPC, Family: Ingress, Results: []*Result{old, result(subject.Splitproxy, 20), result(subject.Nginx, 10)}}}}
	testkit.Check(t, r.Publish(root, old.Subject))
	for file, want := range map[string]string{
		readme: `(?s)^above\n.* 20.0 .* \*\*10.0\*\* .* 2.00× .*below\n$`,
		manual: `(?s)CPU ≤ 0.75×.*missed.*peer-wins.*\| grpc +\| CPU +\| nginx +\| 2.00×`,
		filepath.Join(root, "docs", "results.md"): `(?s)## grpc.*\| splitproxy `,
	} {
		text, err := os.ReadFile(file)
		if err != nil || !regexp.MustCompile(want).Match(text) || strings.Contains(string(text), "stale") {
			t.Errorf("%s does not match %s: %v\n%s", file, want, err, text)
		}
	}
	testkit.Check(t, os.WriteFile(readme, []byte("<!-- bench:headline -->\nprose"), 0o644))
	if err := r.Publish(root, ""); err == nil {
		t.Error("a block with no end was accepted")
	}
}

func TestTailNeedsTenThousandCalls(t *testing.T) {
	r := NewResult("", subject.Direct)
	add := func(calls int) {
		tally := load.Tally{Calls: calls, Latency: load.NewHistogram(), Elapsed: time.Second}
		if err := tally.Latency.RecordValues(int64(time.Microsecond), int64(calls)); err != nil {
			t.Fatal(err)
		}
		r.Add(Sample{Tally: tally})
	}
	if add(9999); r.P999 != 0 {
		t.Errorf("p99.9 is %v from 9,999 calls", r.P999)
	}
	if add(1); r.P999 != 1 {
		t.Errorf("p99.9 is %v from 10,000 calls of 1 µs", r.P999)
	}
}
