// Package report turns measurements into tables, verdicts and a plot.
package report

import (
	"encoding/json"
	"errors"
	"math"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"

	"github.com/splitproxy/splitproxy/bench/internal/load"
	"github.com/splitproxy/splitproxy/bench/internal/subject"
)

// minTailSamples leaves ten samples beyond p99.9.
const minTailSamples = 10_000

// Report is one run of the benchmark.
type Report struct {
	// Setting names the machine and the settings of the run.
	Setting string   `json:"setting"`
	Missing []string `json:"missing,omitempty"`
	Shapes  []*Shape `json:"shapes"`
}

// Shape is one kind of load, applied to several subjects.
type Shape struct {
	Name        string    `json:"name"`
	Description string    `json:"description"`
	Results     []*Result `json:"results"`
	Family      Family    `json:"family"`
	Title       string    `json:"-"`
}

// Family is a set of shapes that ask the same question.
type Family string

// The families.
const (
	Ingress  Family = "ingress"  // requests as an ingress sends them
	Bare     Family = "bare"     // calls as a gRPC client sends them
	Chain    Family = "chain"    // behind a real nginx
	Transfer Family = "transfer" // large files
	Memory   Family = "memory"   // what stays open
	// CrossCheck repeats the shape before it with another generator.
	CrossCheck Family = "cross-check"
)

// Result is one subject under one shape.
type Result struct {
	Subject  string         `json:"subject"`
	Kind     subject.Kind   `json:"kind"`
	Attempts int            `json:"attempts"`
	Errors   map[string]int `json:"errors"`
	// P999 is in microseconds, over all rounds, and 0 if they have too few calls.
	P999    float64 `json:"p99_9_us,omitempty"`
	Rounds  []Round `json:"rounds"`
	latency *hdrhistogram.Histogram
}

// Round is one measurement. Times are in microseconds, and memory in MiB.
type Round struct {
	Calls        int     `json:"calls"`
	P50          float64 `json:"p50_us"`
	P99          float64 `json:"p99_us"`
	Rate         float64 `json:"calls_per_s"`
	BulkRate     float64 `json:"bulk_mib_per_s,omitempty"`
	CPU          float64 `json:"cpu_us_per_call"`
	GeneratorCPU float64 `json:"generator_cpu_us_per_call"`
	IngressCPU   float64 `json:"ingress_cpu_us_per_call,omitempty"`
	BackendCPU   float64 `json:"backend_cpu_us_per_call"`
	Each         float64 `json:"each_kib,omitempty"`
	Idle         float64 `json:"idle_mib,omitempty"`
	Held         float64 `json:"held_mib,omitempty"`
	Peak         float64 `json:"peak_mib"`
}

// Sample is what one round saw.
type Sample struct {
	load.Tally
	Cost Cost
	// Resident bytes: before the load, with everything open, and at the highest.
	Idle, Held, Peak int
	// Open counts the things that were held.
	Open int
}

// Cost is the CPU time of each process.
type Cost struct{ Generator, Ingress, Subject, Backend time.Duration }

// Since subtracts an earlier reading.
func (c Cost) Since(before Cost) Cost {
	return Cost{c.Generator - before.Generator, c.Ingress - before.Ingress, c.Subject - before.Subject, c.Backend - before.Backend}
}

// NewResult returns a result with no rounds.
func NewResult(name string, kind subject.Kind) *Result {
	return &Result{Subject: name, Kind: kind, Errors: map[string]int{}, latency: load.NewHistogram()}
}

// Add records a round.
func (r *Result) Add(s Sample) {
	const mebibyte = 1 << 20
	r.AddErrors(s.Tally)
	r.latency.Merge(s.Latency)
	if r.latency.TotalCount() >= minTailSamples {
		r.P999 = percentile(r.latency, 99.9)
	}
	round := Round{Calls: s.Calls, Idle: float64(s.Idle) / mebibyte, Held: float64(s.Held) / mebibyte, Peak: float64(s.Peak) / mebibyte}
	if s.Calls > 0 {
		round.P50, round.P99 = percentile(s.Latency, 50), percentile(s.Latency, 99)
		round.Rate = float64(s.Calls) / s.Elapsed.Seconds()
		round.BulkRate = float64(s.BulkBytes) / mebibyte / s.Elapsed.Seconds()
		perCall := func(total time.Duration) float64 { return total.Seconds() * 1e6 / float64(s.Calls) }
		round.CPU, round.GeneratorCPU = perCall(s.Cost.Subject), perCall(s.Cost.Generator)
		round.IngressCPU, round.BackendCPU = perCall(s.Cost.Ingress), perCall(s.Cost.Backend)
	}
	if s.Open > 0 {
		round.Each = float64(s.Held-s.Idle) / 1024 / float64(s.Open)
	}
	r.Rounds = append(r.Rounds, round)
}

// AddErrors records the failures of a round whose times are discarded.
func (r *Result) AddErrors(tally load.Tally) {
	r.Attempts += tally.Attempts
	for cause, count := range tally.Errors {
		r.Errors[cause] += count
	}
}

// Abandon records why the subject could not be measured.
func (r *Result) Abandon(cause error) {
	r.AddErrors(load.Tally{Attempts: 1, Errors: map[string]int{cause.Error(): 1}})
}

// Failures counts the calls that failed.
func (r *Result) Failures() (total int) {
	for _, count := range r.Errors {
		total += count
	}
	return total
}

func percentile(latency *hdrhistogram.Histogram, percent float64) float64 {
	return float64(latency.ValueAtPercentile(percent)) / float64(time.Microsecond)
}

// metric is one figure of a round.
type metric struct {
	name           string
	of             func(Round) float64
	higherIsBetter bool
}

var (
	p50      = metric{name: "p50", of: func(r Round) float64 { return r.P50 }}
	p99      = metric{name: "p99", of: func(r Round) float64 { return r.P99 }}
	cpu      = metric{name: "CPU", of: func(r Round) float64 { return r.CPU }}
	rate     = metric{name: "throughput", of: func(r Round) float64 { return r.Rate }, higherIsBetter: true}
	bulkRate = metric{name: "MiB/s", of: func(r Round) float64 { return r.BulkRate }, higherIsBetter: true}
	idle     = metric{name: "idle", of: func(r Round) float64 { return r.Idle }}
	held     = metric{name: "held", of: func(r Round) float64 { return r.Held }}
	peak     = metric{name: "peak", of: func(r Round) float64 { return r.Peak }}
	growth   = metric{name: "growth", of: func(r Round) float64 { return r.Held - r.Idle }}
	each     = metric{name: "each", of: func(r Round) float64 { return r.Each }}

	ingressCPU = metric{of: func(r Round) float64 { return r.IngressCPU }}
	backendCPU = metric{of: func(r Round) float64 { return r.BackendCPU }}
	loadCPU    = metric{of: func(r Round) float64 { return r.GeneratorCPU + r.IngressCPU + r.BackendCPU }}
)

// values gives NaN for a round that lacks the figure, as when no call succeeded.
func (m metric) values(result *Result) []float64 {
	values := make([]float64, len(result.Rounds))
	for i, round := range result.Rounds {
		if values[i] = m.of(round); values[i] == 0 {
			values[i] = math.NaN()
		}
	}
	return values
}

func (m metric) spread(result *Result) spread { return summarise(m.values(result)) }

// best returns the result of these kinds with the best median, or nil. One
// with errors is never the best: failing is often quicker than working.
func (s *Shape) best(m metric, kinds ...subject.Kind) *Result {
	var best *Result
	for _, result := range s.Results {
		figure := m.spread(result)
		if slices.Contains(kinds, result.Kind) && figure.known() && result.Failures() == 0 &&
			(best == nil || (figure.median > m.spread(best).median) == m.higherIsBetter) {
			best = result
		}
	}
	return best
}

// Write puts results.json, results.md and latency.png in dir.
func (r *Report) Write(dir string) error {
	encoded, encodeErr := json.MarshalIndent(r, "", "  ")
	picture, plotErr := r.plot()
	if err := errors.Join(encodeErr, plotErr, os.MkdirAll(dir, 0o755)); err != nil {
		return err
	}
	return errors.Join(
		os.WriteFile(filepath.Join(dir, "results.json"), encoded, 0o644),
		os.WriteFile(filepath.Join(dir, "results.md"), []byte(r.markdown()), 0o644),
		os.WriteFile(filepath.Join(dir, plotFile), picture, 0o644))
}
