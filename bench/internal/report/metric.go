package report

import (
	"cmp"
	"math"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"

	"github.com/splitproxy/splitproxy/bench/internal/subject"
)

// Metric is one figure: the median over the rounds. A percentile that no round has
// enough samples for is taken from the samples of all rounds together.
type Metric struct {
	name, unit     string
	percentile     float64
	of             func(Round) float64
	higherIsBetter bool
}

// The metrics that a target may bound.
var (
	P99  = Metric{name: "p99", unit: "µs", percentile: 99, of: func(r Round) float64 { return r.P99 }}
	CPU  = Metric{name: "CPU", unit: "µs", of: func(r Round) float64 { return r.CPU }}
	Flow = Metric{name: "rate", unit: "MiB/s", of: func(r Round) float64 { return r.Rate }, higherIsBetter: true}
	Idle = Metric{name: "idle", unit: "MiB", of: func(r Round) float64 { return r.Idle }}
	Held = Metric{name: "held", unit: "MiB", of: func(r Round) float64 { return r.Held }}
	Peak = Metric{name: "peak", unit: "MiB", of: func(r Round) float64 { return r.Peak }}
	Each = Metric{name: "each", unit: "KiB", of: func(r Round) float64 { return r.EachKiB }}
)

var (
	p50           = Metric{name: "p50", unit: "µs", percentile: 50, of: func(r Round) float64 { return r.P50 }}
	p999          = Metric{name: "p99.9", unit: "µs", percentile: 99.9, of: func(Round) float64 { return 0 }}
	rate          = Metric{name: "requests", unit: "a second", of: Flow.of}
	kernel        = Metric{name: "of it in the kernel", unit: "MiB", of: func(r Round) float64 { return r.Kernel }}
	neighbourRate = Metric{name: "download", unit: "MiB/s", of: func(r Round) float64 { return r.NeighbourRate }}
	neighbourTime = Metric{name: "burst", unit: "ms", of: func(r Round) float64 { return r.NeighbourTime }}
)

// fewestBeyond samples must lie beyond a percentile for it to be given.
const fewestBeyond = 10

// percentile is zero if there are too few samples.
func percentile(latency *hdrhistogram.Histogram, percent float64) float64 {
	if float64(latency.TotalCount()) < math.Round(fewestBeyond*100/(100-percent)) {
		return 0
	}
	return float64(latency.ValueAtPercentile(percent)) / float64(time.Microsecond)
}

// value is NaN if the result lacks the figure.
func (m Metric) value(r *Result) float64 {
	if r == nil {
		return math.NaN()
	}
	rounds := summarise(m.values(r))
	if !rounds.known() && m.percentile > 0 {
		return cmp.Or(percentile(r.latency, m.percentile), math.NaN())
	}
	return rounds.median
}

// values gives NaN for a round that lacks the figure, as when no call succeeded.
func (m Metric) values(r *Result) []float64 {
	values := make([]float64, len(r.Rounds))
	for i, round := range r.Rounds {
		values[i] = cmp.Or(m.of(round), math.NaN())
	}
	return values
}

func (m Metric) better(a, b float64) bool {
	return m.higherIsBetter && a > b || !m.higherIsBetter && a < b
}

// best returns nil if none has the figure. One with errors is never the best:
// failing is often quicker than working.
func (m Metric) best(results []*Result) (best *Result) {
	for _, r := range results {
		if r.Failures() == 0 && !math.IsNaN(m.value(r)) && (best == nil || m.better(m.value(r), m.value(best))) {
			best = r
		}
	}
	return best
}

// floor is the mean of the two runs with no sidecar, and noise the distance between them.
func (s *Shape) floor(m Metric) (floor, noise float64) {
	runs := s.where(func(r *Result) bool { return r.Kind == subject.Direct && r.Failures() == 0 })
	if len(runs) < 2 {
		return math.NaN(), math.NaN()
	}
	a, b := m.value(runs[0]), m.value(runs[1])
	return (a + b) / 2, math.Abs(a - b)
}

func (s *Shape) added(m Metric, r *Result) float64 {
	floor, _ := s.floor(m)
	return m.value(r) - floor
}

// ratio is taken round by round, so that the machine's drift cancels and one stall
// decides nothing. That of a pooled percentile has no range.
func (m Metric) ratio(ours, theirs *Result) spread {
	if ours == nil || theirs == nil {
		return summarise(nil)
	}
	a, b := m.values(ours), m.values(theirs)
	ratios := make([]float64, min(len(a), len(b)))
	for i := range ratios {
		ratios[i] = a[i] / b[i]
	}
	if rounds := summarise(ratios); rounds.known() {
		return rounds
	}
	return summarise([]float64{m.value(ours) / m.value(theirs)})
}
