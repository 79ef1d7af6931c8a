package report

import (
	"math"
	"strings"
	"testing"
	"time"

	"github.com/splitproxy/splitproxy/bench/internal/load"
	"github.com/splitproxy/splitproxy/bench/internal/subject"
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
	dead := result(subject.Nginx, 0, 0, 0)
	dead.Rounds = make([]Round, 3)
	in := func(name string, results ...*Result) []*Shape { return []*Shape{{Name: name, Results: results}} }

	for name, test := range map[string]struct {
		shapes          []*Shape
		target, verdict string
	}{
		"under the limit":     {in(Multiplexed, ours(7, 8, 8), haproxy), "CPU ≤ 0.85×", met},
		"ahead, but too slim": {in(Multiplexed, ours(9, 9, 9), haproxy), "CPU ≤ 0.85×", missed},
		"within the spread":   {in(FanIn, ours(8, 9, 12), haproxy), "CPU", tie},
		"drift cancels":       {in(FanIn, ours(9, 18, 36), result(subject.HAProxy, 10, 20, 40)), "CPU", met},
		"the best rival":      {in(FanIn, ours(9, 9, 9), haproxy, result(subject.Nghttpx, 8, 8, 8)), "CPU", missed},
		"the floor is none":   {in(FanIn, ours(9, 9, 9), haproxy, result(subject.TCPCopy, 1, 1, 1)), "CPU", met},
		"a dead rival":        {in(FanIn, ours(9, 9, 9), haproxy, dead), "CPU", met},
		"no rival":            {in(WebHTTP1, ours(1, 1, 1), haproxy), "CPU", unmeasured},
		"more is better":      {in(Large, ours(12, 12, 12), haproxy), "throughput", met},
		"the fastest rival":   {in(Large, ours(12, 12, 12), haproxy, result(subject.Nginx, 13, 13, 13)), "throughput", missed},
		"fast but wrong":      {in(FanIn, failing, haproxy), "CPU", failed},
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
