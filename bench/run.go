package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"time"

	"github.com/splitproxy/splitproxy/bench/internal/path"
	"github.com/splitproxy/splitproxy/bench/internal/report"
	"github.com/splitproxy/splitproxy/bench/internal/service"
	"github.com/splitproxy/splitproxy/bench/internal/subject"
)

// run prints each table as it is ready, and writes what it has even if it
// stops early. A missed target or a broken peer is a result, but a failed call
// through splitproxy is an error.
func run(ctx context.Context, o options, out io.Writer) error {
	dir, err := os.MkdirTemp("", "splitproxy-bench-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	openSSL := filepath.Join(dir, "openssl.cnf")
	if err := errors.Join(os.WriteFile(openSSL, []byte(service.OpenSSL), 0o600), os.Setenv("OPENSSL_CONF", openSSL)); err != nil {
		return err
	}
	launcher := subject.Launcher{Dir: dir, Profiles: o.profile}
	if o.pin {
		if err := launcher.Pin(); err != nil {
			return err
		}
	}
	results, begin := &report.Report{Setting: o.setting(), Missing: o.missing}, time.Now()
	_, _ = fmt.Fprint(out, results.Preamble())
	for _, s := range o.shapes {
		var table *report.Shape
		if table, err = o.measure(ctx, s, launcher); err != nil {
			break
		}
		_, _ = fmt.Fprint(out, table.Markdown())
		results.Shapes = append(results.Shapes, table)
	}
	if results.Shapes == nil {
		return err
	}
	_, _ = fmt.Fprint(out, results.Summaries())
	_, _ = fmt.Fprintf(out, "That took %v. Results are in %s.\n", time.Since(begin).Round(time.Second), o.out)
	if err == nil && o.docs != "" {
		err = results.Publish(o.docs)
	}
	return errors.Join(err, results.Write(o.out), ownFailures(results))
}

// measure has the subjects take turns, and rotates their order so that none is
// always first.
func (o *options) measure(ctx context.Context, s shape, launcher subject.Launcher) (*report.Shape, error) {
	common := trial{options: o, shape: s, launcher: launcher}
	if s.roundTrip > 0 {
		far, err := path.New(s.roundTrip)
		if err != nil {
			return nil, err
		}
		defer far.Close()
		common.path, common.launcher.Host = *far, path.PodAddress
	}
	table, trials := s.table(), o.trials(common)
	for _, t := range trials {
		defer t.stop()
		table.Results = append(table.Results, t.result)
	}
	for round := range s.rounds {
		for _, t := range rotated(trials, round) {
			if t.takeTurn(ctx, round); ctx.Err() != nil {
				return nil, ctx.Err()
			}
		}
	}
	return table, nil
}

func (o *options) trials(common trial) (trials []*trial) {
	s := common.shape
	for _, generator := range s.generators {
		for _, candidate := range o.subjectsOf(s) {
			add := func(name string) *trial {
				t := common
				t.subject, t.result = candidate, report.NewResult(name, generator, candidate.Kind)
				trials = append(trials, &t)
				return &t
			}
			add(candidate.Name)
			if candidate.Kind == subject.Direct && s.family == report.Tail {
				add(candidate.Name + ", again")
			}
			for _, other := range s.asides {
				if other.suits(candidate) && !o.profile {
					t := add(candidate.Name + ", " + other.label)
					t.shape.route, t.shape.work.Traffic = other.route, other.traffic
					t.shape.rounds, t.result.Aside = min(s.rounds, asideRounds), true
				}
			}
		}
	}
	return trials
}

func rotated[T any](items []T, by int) []T {
	by %= len(items)
	return slices.Concat(items[by:], items[:by])
}

func ownFailures(results *report.Report) error {
	var failures []error
	for _, s := range results.Shapes {
		for _, result := range s.Results {
			if n := result.Failures(); n > 0 && result.IsOurs() {
				failures = append(failures, fmt.Errorf("%s: %d calls through %s failed", s.Name, n, result.Subject))
			}
		}
	}
	return errors.Join(failures...)
}

func (o *options) setting() string {
	processor := runtime.GOARCH
	cpuinfo, _ := os.ReadFile("/proc/cpuinfo") // not every kind of machine names its model
	if match := regexp.MustCompile(`model name\s*: (.*)`).FindSubmatch(cpuinfo); match != nil {
		processor = string(match[1])
	}
	release, _ := os.ReadFile("/proc/sys/kernel/osrelease")
	text := fmt.Sprintf("%d cores of %s, Linux %s, %s.", runtime.NumCPU(), processor, regexp.MustCompile(`^[\d.]*`).Find(release), runtime.Version())
	if o.ingress.Name != "" {
		text += " The ingress is " + o.ingress.Name + "."
	}
	if !o.pin {
		text += " Nothing is pinned."
	}
	return text
}
