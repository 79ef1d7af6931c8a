package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"runtime"
	"slices"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"

	"github.com/splitproxy/splitproxy/bench/internal/report"
	"github.com/splitproxy/splitproxy/bench/internal/subject"
)

const (
	// warmUp is the most that round 0 lasts.
	warmUp = 500 * time.Millisecond
	// In a chain it lasts this many times as long, because nginx's pool takes a
	// second or two of mixed load to fill with connections that began as HTTP/2.
	chainWarmUps = 8
)

// runner is one run of the benchmark.
type runner struct {
	options
	launcher subject.Launcher
	progress *progressbar.ProgressBar
}

// run prints each table as it is ready, and writes what it has even if it
// stops early. A missed target or a broken peer is a result, but a failed call
// through splitproxy is an error.
func run(ctx context.Context, o options, out io.Writer) error {
	dir, err := os.MkdirTemp("", "splitproxy-bench-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	r := runner{options: o}
	if r.launcher, err = subject.NewLauncher(dir); err != nil {
		return err
	}
	r.launcher.Profiles = o.profile
	if o.pin {
		if err := r.launcher.Pin(); err != nil {
			return err
		}
	}
	steps := 0
	for _, s := range o.shapes {
		first, last := o.roundsOf(s)
		steps += len(o.subjectsOf(s)) * (1 + last - first)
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
	_, _ = fmt.Fprintf(out, "%s%sResults are in %s.\n", results.Targets(), results.CrossChecks(), o.out)
	if err == nil && o.docs != "" {
		err = results.Publish(o.docs, baseline)
	}
	return errors.Join(err, results.Write(o.out), ownFailures(results))
}

// together groups the shapes whose rounds are interleaved.
func together(shapes []shape) [][]shape {
	var groups [][]shape
	for i, s := range shapes {
		if i == 0 || s.family != report.CrossCheck && (s.group == "" || s.group != shapes[i-1].group) {
			groups = append(groups, nil)
		}
		groups[len(groups)-1] = append(groups[len(groups)-1], s)
	}
	return groups
}

// measure rotates the order of the subjects, so that none is always first.
func (r *runner) measure(ctx context.Context, group []shape) ([]*report.Shape, error) {
	backend, err := r.launcher.Backend(ctx, group[0].backend(r.backend), group[0].tls)
	if err != nil {
		return nil, err
	}
	defer backend.Stop()
	var tables []*report.Shape
	var trials []*trial
	for _, s := range group {
		table := s.table(r.backend)
		tables = append(tables, table)
		for _, candidate := range r.subjectsOf(s) {
			t := &trial{runner: r, shape: s, subject: candidate, backend: backend, result: report.NewResult(candidate.Name, candidate.Kind)}
			defer t.stop()
			trials, table.Results = append(trials, t), append(table.Results, t.result)
		}
	}
	for round, last := r.roundsOf(group[0]); round <= last; round++ {
		for _, t := range rotated(trials, round) {
			r.progress.Describe(fmt.Sprintf("%-18s %-18.18s", t.shape.name, t.subject.Name))
			t.takeTurn(ctx, round, round == last)
			if _, err := backend.Usage(); err != nil || ctx.Err() != nil {
				return nil, fmt.Errorf("%s, %s: %w", t.shape.name, t.subject.Name, errors.Join(err, ctx.Err()))
			}
			_ = r.progress.Add(1)
		}
	}
	return tables, nil
}

func (t *trial) takeTurn(ctx context.Context, round int, last bool) {
	if t.broken {
		return
	}
	duration := t.duration
	if round == 0 {
		if duration = min(duration, warmUp); t.shape.ingressPorts > 0 {
			duration *= chainWarmUps
		}
	}
	switch sample, err := t.round(ctx, duration, last && t.profile); {
	case err != nil:
		t.broken = true
		t.result.Abandon(err)
	case round == 0:
		t.result.AddErrors(sample.Tally)
	default:
		t.result.Add(sample)
	}
}

func rotated[T any](items []T, by int) []T {
	by %= len(items)
	return slices.Concat(items[by:], items[:by])
}

func ownFailures(results *report.Report) error {
	var failures []error
	for _, s := range results.Shapes {
		for _, result := range s.Results {
			if n := result.Failures(); n > 0 && result.Kind.IsOurs() && result.Subject != baseline {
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
