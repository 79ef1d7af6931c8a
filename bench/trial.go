package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"runtime"
	"syscall"
	"time"

	"github.com/splitproxy/splitproxy/bench/internal/load"
	"github.com/splitproxy/splitproxy/bench/internal/report"
	"github.com/splitproxy/splitproxy/bench/internal/subject"
)

// toolPatience keeps a generator that hangs from holding up the run.
const toolPatience = 30 * time.Second

// trial is one subject under one shape.
type trial struct {
	*runner
	shape   shape
	subject subject.Subject
	result  *report.Result
	broken  bool // it could not be started or measured, and takes no more turns

	backend, proxy, front *subject.Process
	target                load.Target
}

func (t *trial) start(ctx context.Context) (err error) {
	if t.proxy, err = t.launcher.Start(ctx, t.subject, t.backend.Target.Main, t.shape.work()); err != nil {
		return err
	}
	t.target = t.proxy.Target
	if err := t.firstCall(); err != nil || t.shape.ingressPorts == 0 {
		return err
	}
	if t.front, err = t.launcher.Ingress(ctx, t.ingress, t.target, t.shape.ingressPorts == 2); err != nil {
		return err
	}
	t.target = t.front.Target
	return nil
}

// firstCall makes idle memory include what a subject sets up on first use.
func (t *trial) firstCall() error {
	plan := load.Plan{Size: smallSize, Conns: 1}
	if t.shape.traffic.IsWeb() {
		plan = load.Plan{WebConns: 1}
	}
	generator, err := load.Open(plan, t.target)
	if err != nil {
		return err
	}
	defer generator.Close()
	tally, err := generator.Run(time.Millisecond)
	if len(tally.Errors) > 0 {
		return fmt.Errorf("the first call failed: %v", tally.Errors)
	}
	return err
}

func (t *trial) stop() {
	t.front.Stop()
	t.proxy.Stop()
	t.front, t.proxy = nil, nil
}

// round opens new connections, warms them, and measures.
func (t *trial) round(ctx context.Context, duration time.Duration, profiled bool) (sample report.Sample, err error) {
	if t.proxy == nil {
		if err := t.start(ctx); err != nil {
			return sample, err
		}
	}
	if t.shape.holds() {
		defer t.stop()
	}
	runtime.GC() // now, rather than in the middle
	apply := func(duration time.Duration) (load.Tally, error) {
		ctx, cancel := context.WithTimeout(ctx, duration+toolPatience)
		defer cancel()
		return tools[t.shape.tool](ctx, t.program(t.shape.tool), t.launcher.Dir, t.shape.plan, t.target, duration)
	}
	if t.shape.tool == "" {
		idle, idleErr := t.proxy.Usage()
		generator, err := load.Open(t.shape.plan, t.target)
		if err != nil {
			return sample, err
		}
		defer generator.Close()
		held, heldErr := t.proxy.Usage()
		if t.shape.holds() {
			sample.Idle, sample.Held, sample.Open = idle.Resident, held.Resident, t.shape.open()
		}
		// The warm-up grows the windows of the new connections, and lets the
		// last subject finish closing its own. A file needs none.
		if apply = generator.Run; !t.shape.plan.Transfers() {
			_, err = apply(duration / 10)
		}
		if err := errors.Join(idleErr, heldErr, err); err != nil {
			return sample, err
		}
	}
	if profiled && t.subject.Kind.IsOurs() {
		dir := filepath.Join(t.out, "profiles")
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return sample, err
		}
		wait := t.proxy.Profile(ctx, duration, filepath.Join(dir, t.shape.name+"."+url.PathEscape(t.subject.Name)+".pprof"))
		defer func() { err = errors.Join(err, wait()) }()
	}
	// The clocks are read only while no call is in flight, so the time that is
	// charged is the time for the calls that are counted.
	before, _, beforeErr := t.clocks()
	sample.Tally, err = apply(duration)
	after, peak, afterErr := t.clocks()
	sample.Cost, sample.Peak = after.Since(before), peak
	return sample, cmp.Or(beforeErr, afterErr, err)
}

// clocks also gives the subject's peak memory. It fails if a process has exited.
func (t *trial) clocks() (_ report.Cost, peak int, _ error) {
	proxy, proxyErr := t.proxy.Usage()
	front, frontErr := t.front.Usage()
	backend, backendErr := t.backend.Usage()
	cost := report.Cost{Subject: proxy.CPU, Ingress: front.CPU, Backend: backend.CPU}
	// The children that end within a round are the other generators.
	for _, who := range []int{syscall.RUSAGE_SELF, syscall.RUSAGE_CHILDREN} {
		var usage syscall.Rusage
		_ = syscall.Getrusage(who, &usage) // fails only for a bad argument
		cost.Generator += time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
	}
	return cost, proxy.Peak, cmp.Or(proxyErr, frontErr, backendErr)
}
