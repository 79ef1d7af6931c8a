package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"time"

	"github.com/splitproxy/splitproxy/bench/internal/load"
	"github.com/splitproxy/splitproxy/bench/internal/report"
	"github.com/splitproxy/splitproxy/bench/internal/subject"
)

// trial is one subject under one shape.
type trial struct {
	*runner
	shape   shape
	subject subject.Subject
	result  *report.Result

	backend, proxy, front *subject.Process
	target                load.Target
}

func (t *trial) start(ctx context.Context) (err error) {
	if t.proxy, err = t.launcher.Start(ctx, t.subject, t.backend.Target.Main, t.shape.traffic); err != nil {
		return err
	}
	t.target = t.proxy.Target
	if err := t.awaitRoute(ctx); err != nil || t.shape.ingressPorts == 0 {
		return err
	}
	if t.front, err = t.launcher.Ingress(ctx, t.ingress, t.target, t.shape.ingressPorts == 2); err != nil {
		return err
	}
	t.target = t.front.Target
	return nil
}

// awaitRoute waits for a first call to succeed, because Traefik listens before
// it has read its routes.
func (t *trial) awaitRoute(ctx context.Context) error {
	plan := load.Plan{Size: smallSize, Conns: 1}
	if t.shape.traffic == subject.Web {
		plan = load.Plan{WebConns: 1}
	}
	for giveUp := time.Now().Add(20 * time.Second); ; time.Sleep(20 * time.Millisecond) {
		generator, err := load.Open(plan, t.target)
		if err != nil {
			return err
		}
		tally, err := generator.Run(time.Millisecond)
		generator.Close()
		_, exited := t.proxy.Usage()
		if err := errors.Join(err, exited, ctx.Err()); err != nil || len(tally.Errors) == 0 && tally.Attempts > 0 {
			return err
		}
		if time.Now().After(giveUp) {
			return fmt.Errorf("no call succeeds: %v", tally.Errors)
		}
	}
}

func (t *trial) stop() {
	for _, process := range []*subject.Process{t.front, t.proxy} {
		if process != nil {
			process.Stop()
		}
	}
	t.front, t.proxy = nil, nil
}

// round reads the subject's CPU clock only while no call is in flight, so the
// time that it is charged is the time for the calls that are counted.
func (t *trial) round(ctx context.Context) (sample report.Sample, err error) {
	if t.proxy == nil {
		if err := t.start(ctx); err != nil {
			return sample, err
		}
	}
	runtime.GC() // now, rather than in the middle
	apply := func(duration time.Duration) (load.Tally, error) {
		return load.Ghz(ctx, t.ghz, t.launcher.Dir, t.shape.plan, t.target, duration)
	}
	if !t.shape.ghz {
		idle, idleErr := t.proxy.Usage()
		generator, err := load.Open(t.shape.plan, t.target)
		if err != nil {
			return sample, err
		}
		defer generator.Close()
		held, heldErr := t.proxy.Usage()
		if t.shape.holds() {
			defer t.stop()
			sample.Idle, sample.Held = idle.Resident, held.Resident
		}
		apply = generator.Run
		// The warm-up grows the windows of the new connections, and lets the
		// last subject finish closing its own.
		_, err = apply(t.duration / 10)
		if err := errors.Join(idleErr, heldErr, err); err != nil {
			return sample, err
		}
	}
	before, beforeErr := t.proxy.Usage()
	sample.Tally, err = apply(t.duration)
	after, afterErr := t.proxy.Usage()
	_, backendErr := t.backend.Usage()
	sample.CPU, sample.Peak = after.CPU-before.CPU, after.Peak
	return sample, cmp.Or(beforeErr, afterErr, backendErr, err)
}
