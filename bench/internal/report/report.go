// Package report turns measurements into tables, verdicts and a plot.
package report

import (
	"slices"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"

	"github.com/splitproxy/splitproxy/bench/internal/load"
	"github.com/splitproxy/splitproxy/bench/internal/subject"
)

type Report struct {
	// Setting names the machine.
	Setting string
	Missing []string
	Shapes  []*Shape
}

type Family string

const (
	Tail     Family = "tail"     // the latency that a sidecar adds behind nginx
	Cost     Family = "cpu"      // the CPU for a request
	Transfer Family = "transfer" // large files
	Memory   Family = "memory"   // what stays open
)

// Families are in the order of a run.
var Families = []Family{Tail, Cost, Transfer, Memory}

type Shape struct {
	Name, Title, Method string
	Family              Family
	Targets             []Target `json:"-"`
	// Headline shapes have a row in the README.
	Headline bool `json:"-"`
	Results  []*Result
}

// Baseline names the subject that is another build of splitproxy.
const Baseline = "baseline"

// Result is one subject under one shape, from one generator.
type Result struct {
	Subject, Generator string
	Kind               subject.Kind
	// Aside marks a row that is there for comparison, and that no target is about.
	Aside  bool
	Errors map[string]int
	Rounds []Round
	// Handshakes is nil unless they were counted.
	Handshakes *Handshakes
	latency    *hdrhistogram.Histogram
}

// Handshakes is how many nginx made with a subject for so many pages.
type Handshakes struct{ Pages, Made, Resumed int }

// Round is one measurement. Times are in microseconds, and memory in MiB. A figure
// that the round lacks is zero.
type Round struct {
	Calls    int
	P50, P99 float64
	// Rate is calls a second, and CPU the subject's for each. In a transfer a call is a MiB.
	Rate, CPU float64
	// What a neighbour achieved: MiB a second, or the milliseconds that its burst took.
	NeighbourRate, NeighbourTime float64 `json:",omitempty"`
	Idle, Held, Kernel, Peak     float64 `json:",omitempty"`
	// EachKiB is held less idle, for each thing that is open.
	EachKiB float64 `json:",omitempty"`
}

type Sample struct {
	load.Tally
	Neighbour          load.Tally
	NeighbourTransfers bool
	CPU                time.Duration
	Idle, Held         subject.Memory
	// Open counts the things that were held.
	Open int
}

func NewResult(name, generator string, kind subject.Kind) *Result {
	return &Result{Subject: name, Generator: generator, Kind: kind, Errors: map[string]int{}, latency: load.NewHistogram()}
}

func (r *Result) Add(s Sample) {
	const mebibyte = 1 << 20
	r.AddErrors(s.Tally, s.Neighbour)
	r.latency.Merge(s.Latency)
	round := Round{Calls: s.Calls, P50: percentile(s.Latency, 50), P99: percentile(s.Latency, 99)}
	if s.Calls > 0 {
		round.Rate, round.CPU = float64(s.Calls)/s.Elapsed.Seconds(), s.CPU.Seconds()*1e6/float64(s.Calls)
	}
	if seconds := s.Neighbour.Elapsed.Seconds(); s.NeighbourTransfers {
		round.NeighbourRate = float64(s.Neighbour.Calls) / seconds
	} else {
		round.NeighbourTime = seconds * 1000
	}
	if s.Open > 0 {
		round.Idle, round.Held = float64(s.Idle.Total())/mebibyte, float64(s.Held.Total())/mebibyte
		round.Kernel, round.Peak = float64(s.Held.Kernel)/mebibyte, float64(s.Held.Peak+s.Held.Kernel)/mebibyte
		round.EachKiB = (round.Held - round.Idle) * 1024 / float64(s.Open)
	}
	r.Rounds = append(r.Rounds, round)
}

// AddErrors records the failures of a round whose times are discarded.
func (r *Result) AddErrors(tallies ...load.Tally) {
	for _, tally := range tallies {
		for cause, count := range tally.Errors {
			r.Errors[cause] += count
		}
	}
}

func (r *Result) Abandon(cause error) {
	r.Errors[cause.Error()]++
}

func (r *Result) Failures() (total int) {
	for _, count := range r.Errors {
		total += count
	}
	return total
}

// IsOurs reports whether the subject is the build that is measured.
func (r *Result) IsOurs() bool { return r.Kind.IsOurs() && r.Subject != Baseline }

func (r *Result) isTargeted() bool { return r.IsOurs() && r.Kind == subject.Splitproxy && !r.Aside }

func (s *Shape) where(keep func(*Result) bool) []*Result {
	return slices.DeleteFunc(slices.Clone(s.Results), func(r *Result) bool { return !keep(r) })
}

func (r *Report) family(f Family) []*Shape {
	return slices.DeleteFunc(slices.Clone(r.Shapes), func(s *Shape) bool { return s.Family != f })
}
