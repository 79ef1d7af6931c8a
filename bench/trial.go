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
	"time"

	"github.com/splitproxy/splitproxy/bench/internal/load"
	"github.com/splitproxy/splitproxy/bench/internal/path"
	"github.com/splitproxy/splitproxy/bench/internal/report"
	"github.com/splitproxy/splitproxy/bench/internal/subject"
	"github.com/splitproxy/splitproxy/bench/internal/tap"
)

const toolPatience = 30 * time.Second

// trial is one subject under one shape, with a backend and an ingress of its own.
type trial struct {
	*options
	shape    shape
	subject  subject.Subject
	launcher subject.Launcher
	path     path.Path // both ends are here, unless the shape has a round trip
	result   *report.Result
	broken   bool // it could not be started or measured, and takes no more turns

	backend, proxy, front, neighbour *subject.Process
	target                           load.Target
}

func (t *trial) takeTurn(ctx context.Context, round int) {
	if t.broken || round >= t.shape.rounds {
		return
	}
	var err error
	if t.proxy == nil {
		err = t.start(ctx)
	}
	var sample report.Sample
	if err == nil {
		err = t.path.Client.Do(func() error { return t.round(ctx, &sample, t.profile && round == t.shape.rounds-1) })
	}
	if t.broken = err != nil; t.broken {
		t.result.Abandon(err)
	} else {
		t.result.Add(sample)
	}
	// Memory needs a fresh process for each round.
	if t.broken || t.shape.family == report.Memory {
		t.stop()
	}
}

func (t *trial) start(ctx context.Context) error {
	err := t.path.Pod.Do(func() (err error) {
		if t.backend, err = t.launcher.Instrument(ctx, t.shape.backend, t.shape.work); err == nil {
			t.proxy, err = t.launcher.Start(ctx, t.subject, t.backend.Target.Main, t.shape.work)
		}
		return err
	})
	if err != nil {
		return err
	}
	switch t.target = t.proxy.Target; t.shape.family {
	case report.Memory: // idle then includes what a subject sets up on first use
		_, err = t.rehearse(load.Plan{Conns: t.shape.plan.Conns, WebConns: 1 - t.shape.plan.Conns}, t.target, time.Millisecond)
	case report.Cost:
		_, err = t.rehearse(t.shape.plan, t.target, t.shape.rehearsal())
	case report.Tail:
		err = t.startIngress(ctx)
	}
	return err
}

func (t *trial) startIngress(ctx context.Context) (err error) {
	if t.shape.work.TLS && t.shape.work.Traffic.IsWeb() && t.subject.Kind != subject.Direct {
		if err := t.countHandshakes(ctx); err != nil {
			return err
		}
	}
	if t.shape.neighbour != nil {
		if t.neighbour, err = t.launcher.Instrument(ctx, subject.Neighbour, subject.Work{}); err != nil {
			return err
		}
	}
	if t.front, err = t.launcher.Ingress(ctx, t.ingress, t.proxy.Target, t.shape.route); err != nil {
		return err
	}
	t.target = t.front.Target
	// nginx's pools start as full as a stall leaves them, or the first round would be unlike the rest.
	if stalled := t.shape.plan.Rate / 10; t.neighbour != nil {
		if _, err := t.rehearse(load.Plan{Conns: 1, InFlight: stalled, WebConns: stalled}, t.target, t.shape.warmUp()); err != nil {
			return err
		}
	}
	_, err = t.rehearse(t.shape.plan, t.target, t.shape.rehearsal())
	return err
}

// countHandshakes uses an ingress of its own, so that the tap delays no measured page.
func (t *trial) countHandshakes(ctx context.Context) error {
	port := t.proxy.Target.Web
	if t.shape.route.OnePool {
		port = t.proxy.Target.Main
	}
	wire, err := tap.Start(port)
	if err != nil {
		return err
	}
	defer func() { _ = wire.Close() }()
	// The generator never lets go of its thread, so the tap needs another.
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(runtime.GOMAXPROCS(0) + 1))
	front, err := t.launcher.Ingress(ctx, t.ingress, load.Target{Main: wire.Address(), Web: wire.Address(), TLS: true}, t.shape.route)
	if err != nil {
		return err
	}
	defer front.Stop()
	// Pages that begin before the first has ended have no session to resume.
	if _, err := t.rehearse(t.shape.plan, front.Target, t.shape.warmUp()); err != nil {
		return err
	}
	wire.Handshakes.Store(0)
	wire.Resumed.Store(0)
	tally, err := t.rehearse(t.shape.plan, front.Target, t.shape.rehearsal())
	h := report.Handshakes{Pages: tally.Attempts, Made: int(wire.Handshakes.Load()), Resumed: int(wire.Resumed.Load())}
	t.result.Handshakes = &h
	// A peer that keeps its connections does less than splitproxy, and one that does not resume does more.
	if err == nil && t.shape.work.Traffic == subject.Closing && !t.subject.Kind.IsOurs() && (h.Made < h.Pages || h.Resumed < h.Made/2) {
		return fmt.Errorf("%d pages took %d handshakes, of which %d were resumed", h.Pages, h.Made, h.Resumed)
	}
	return err
}

// rehearse applies a load whose errors count, and whose times do not.
func (t *trial) rehearse(plan load.Plan, target load.Target, duration time.Duration) (load.Tally, error) {
	generator, err := load.Open(plan, target)
	if err != nil {
		return load.Tally{}, err
	}
	defer generator.Close()
	tally, err := generator.Run(duration)
	t.result.AddErrors(tally)
	return tally, err
}

func (t *trial) stop() {
	t.neighbour.Stop()
	t.front.Stop()
	t.proxy.Stop()
	t.backend.Stop()
	t.neighbour, t.front, t.proxy, t.backend = nil, nil, nil, nil
}

// round opens new connections, warms them, and measures.
func (t *trial) round(ctx context.Context, sample *report.Sample, profiled bool) (err error) {
	s := t.shape
	apply := func(duration time.Duration) (load.Tally, error) {
		ctx, cancel := context.WithTimeout(ctx, duration+toolPatience)
		defer cancel()
		return tools[t.result.Generator](ctx, t.launcher.Dir, s.plan, t.target, duration)
	}
	if s.family == report.Memory {
		if sample.Idle, err = t.proxy.Memory(); err != nil {
			return err
		}
	}
	runtime.GC() // now, rather than in the middle
	if t.result.Generator == ownGenerator {
		generator, err := load.Open(s.plan, t.target)
		if err != nil {
			return err
		}
		defer generator.Close()
		apply = generator.Run
		if _, err := apply(s.warmUp()); err != nil {
			return err
		}
	}
	measure := func() { err = t.clock(sample, apply, profiled) }
	if t.neighbour != nil {
		var neighbourErr error
		sample.NeighbourTransfers = s.neighbour.Transfers()
		sample.Neighbour, neighbourErr = load.Order{Plan: *s.neighbour, Target: t.proxy.Target, Duration: s.duration}.Beside(t.neighbour.Target.Main, measure)
		return cmp.Or(err, neighbourErr)
	}
	if measure(); err != nil || s.family != report.Memory {
		return err
	}
	sample.Open = s.open()
	// A client that does not read cannot tell that it has been dropped. Each has one to the backend too.
	if sample.Held, err = t.proxy.Memory(); err == nil && sample.Held.Connections < 2*s.plan.Lasting {
		return fmt.Errorf("it kept only %d connections for %d clients", sample.Held.Connections, s.plan.Lasting)
	}
	return err
}

// clock reads the subject's CPU while no call is in flight, so that the time
// which is charged is the time for the calls that are counted.
func (t *trial) clock(sample *report.Sample, apply func(time.Duration) (load.Tally, error), profiled bool) (err error) {
	if profiled && t.subject.Kind.IsOurs() && t.result.Generator == t.shape.generators[0] {
		dir := filepath.Join(t.out, "profiles")
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return err
		}
		var save func(string) error
		if err := t.path.Pod.Do(func() (err error) { save, err = t.proxy.Profile(t.shape.duration); return err }); err != nil {
			return err
		}
		file := filepath.Join(dir, t.shape.name+"."+url.PathEscape(t.subject.Name)+".pprof")
		defer func() { err = errors.Join(err, save(file)) }()
	}
	before, beforeErr := t.proxy.CPU()
	sample.Tally, err = apply(t.shape.duration)
	after, afterErr := t.proxy.CPU()
	_, backendErr := t.backend.CPU()
	sample.CPU = after - before
	return cmp.Or(beforeErr, afterErr, backendErr, err)
}
