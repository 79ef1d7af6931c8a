package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"runtime"
	"slices"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"

	"github.com/splitproxy/splitproxy/bench/internal/report"
	"github.com/splitproxy/splitproxy/bench/internal/subject"
)

// runner is one run of the benchmark.
type runner struct {
	options
	launcher subject.Launcher
	progress *progressbar.ProgressBar
}

// run prints each table as it is ready, and writes what it has even if it
// stops early. A missed target is a result, but a failed call through
// splitproxy is an error.
func run(ctx context.Context, o options, out io.Writer) error {
	dir, err := os.MkdirTemp("", "splitproxy-bench-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	r := runner{options: o, launcher: subject.Launcher{Dir: dir}}
	if o.pin {
		if err := r.launcher.Pin(); err != nil {
			return err
		}
	}
	steps := 0
	for _, s := range o.shapes {
		steps += len(o.subjectsOf(s)) * (1 + o.rounds)
	}
	r.progress = progressbar.NewOptions(steps, progressbar.OptionSetWriter(os.Stderr), progressbar.OptionShowCount(),
		progressbar.OptionSetWidth(20), progressbar.OptionClearOnFinish(),
		progressbar.OptionSetVisibility(term.IsTerminal(int(os.Stderr.Fd()))))

	results := &report.Report{Setting: o.setting(), Missing: o.missing}
	_, _ = fmt.Fprint(out, results.Preamble())
	for _, group := range together(o.shapes) {
		var tables []*report.Shape
		tables, err = r.measure(ctx, group)
		_ = r.progress.Clear()
		if err != nil {
			break
		}
		for _, table := range tables {
			_, _ = fmt.Fprint(out, table.Markdown())
		}
		results.Shapes = append(results.Shapes, tables...)
	}
	if results.Shapes == nil {
		return err
	}
	_, _ = fmt.Fprintf(out, "%sResults are in %s.\n", results.Targets(), o.out)
	return errors.Join(err, results.Write(o.out), ownFailures(results))
}

// together groups the shapes whose rounds are interleaved. The shapes about
// memory are compared with each other, so they form one group.
func together(shapes []shape) [][]shape {
	var groups [][]shape
	for i, s := range shapes {
		if i == 0 || !s.holds() || !shapes[i-1].holds() {
			groups = append(groups, nil)
		}
		groups[len(groups)-1] = append(groups[len(groups)-1], s)
	}
	return groups
}

// measure runs one round to warm up and then the measured ones. The order
// rotates, so that no subject is always first.
func (r *runner) measure(ctx context.Context, group []shape) ([]*report.Shape, error) {
	backend, err := r.launcher.Backend(ctx, group[0].backend(r.backend))
	if err != nil {
		return nil, err
	}
	defer backend.Stop()
	var tables []*report.Shape
	var trials []*trial
	for _, s := range group {
		table := &report.Shape{Name: s.name, Description: s.describe(r.backend), Holds: s.holds()}
		tables = append(tables, table)
		for _, candidate := range r.subjectsOf(s) {
			t := &trial{runner: r, shape: s, subject: candidate, backend: backend, result: report.NewResult(candidate.Name, candidate.Kind)}
			defer t.stop()
			trials, table.Results = append(trials, t), append(table.Results, t.result)
		}
	}
	for round := range 1 + r.rounds {
		for _, t := range rotated(trials, round) {
			r.progress.Describe(fmt.Sprintf("%-16s %-18.18s", t.shape.name, t.subject.Name))
			sample, err := t.round(ctx)
			if err := cmp.Or(ctx.Err(), err); err != nil {
				return nil, fmt.Errorf("%s, %s: %w", t.shape.name, t.subject.Name, err)
			}
			if round == 0 {
				t.result.AddErrors(sample.Tally)
			} else {
				t.result.Add(sample)
			}
			_ = r.progress.Add(1)
		}
	}
	return tables, nil
}

func rotated[T any](items []T, by int) []T {
	by %= len(items)
	return slices.Concat(items[by:], items[:by])
}

func ownFailures(results *report.Report) error {
	var failures []error
	for _, s := range results.Shapes {
		for _, result := range s.Results {
			if n := result.Failures(); n > 0 && (result.Kind == subject.Splitproxy || result.Kind == subject.MessageMode) {
				failures = append(failures, fmt.Errorf("%s: %d calls through %s failed", s.Name, n, result.Subject))
			}
		}
	}
	return errors.Join(failures...)
}

func (o options) setting() string {
	processor := runtime.GOARCH
	cpuinfo, _ := os.ReadFile("/proc/cpuinfo") // not every kind of machine names its model
	if match := regexp.MustCompile(`model name\s*: (.*)`).FindSubmatch(cpuinfo); match != nil {
		processor = string(match[1])
	}
	release, _ := os.ReadFile("/proc/sys/kernel/osrelease")
	pinning := "nothing pinned"
	if o.pin {
		pinning = "the subject alone on one core"
	}
	return fmt.Sprintf("%d cores of %s, Linux %s, %s. %d rounds of %v, with %s.", runtime.NumCPU(), processor,
		regexp.MustCompile(`^[\d.]*`).Find(release), runtime.Version(), o.rounds, o.duration, pinning)
}
