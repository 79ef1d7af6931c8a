// Package check is the `splitproxy check` command. It sends a mix of web and
// gRPC requests through an ingress and says whether that ingress crosses them.
package check

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net/url"
	"sync"
)

// Exit codes of Run.
const (
	exitClean       = 0
	exitFault       = 1
	exitUsage       = 2
	exitInterrupted = 130
)

const (
	inFlight = 4
	// The protocols take turns in runs longer than inFlight. A crossed request
	// uses up the connection that it drew, so a run then has both failures and
	// successes, which tells a crossing from a route that never works.
	runLength = 10
	// maxTimeouts ends a check early, because each one is a long wait.
	maxTimeouts = 20
)

// Run runs the command with the arguments that follow its name.
func Run(ctx context.Context, args []string, stdout, stderr io.Writer) (exitCode int) {
	opts, err := parseOptions(args, stdout)
	if errors.Is(err, flag.ErrHelp) {
		return exitClean
	} else if err != nil {
		_, _ = fmt.Fprintf(stderr, "splitproxy check: %v\nRun `splitproxy check --help` for usage.\n", err)
		return exitUsage
	}
	for _, target := range []*url.URL{opts.webURL, opts.grpcURL} {
		if opts.resolver.misses(target) {
			_, _ = fmt.Fprintf(stderr, "splitproxy check: warning: no --resolve has the host and port of %s\n", target)
		}
	}
	probe := newProber(ctx, opts)
	web, grpc := send(ctx, probe, stderr)
	if ctx.Err() != nil {
		_, _ = fmt.Fprintln(stderr, "splitproxy check: interrupted")
		return exitInterrupted
	}
	result := newReport(web, grpc, probe.sawKong.Load())
	if err := result.write(stdout, opts.json); err != nil {
		_, _ = fmt.Fprintf(stderr, "splitproxy check: %v\n", err)
		return exitFault
	}
	if result.Verdict != healthy.Verdict {
		return exitFault
	}
	return exitClean
}

func send(ctx context.Context, probe *prober, progress io.Writer) (web, grpc *tally) {
	web, grpc = &tally{URL: probe.webURL.String()}, &tally{URL: probe.grpcURL.String()}
	_, _ = fmt.Fprintf(progress, "Sending %d requests (. answered, ? in doubt, w web failure, g gRPC failure)\n", probe.requests)

	var mu sync.Mutex // guards the tallies and progress
	record := func(counts *tally, result outcome, mark string) {
		mu.Lock()
		defer mu.Unlock()
		counts.add(result)
		switch result.kind {
		case answered:
			mark = "."
		case doubtful:
			mark = "?"
		}
		if done := web.Sent + grpc.Sent; done%50 == 0 && done < probe.requests {
			mark += fmt.Sprintf(" %d\n", done)
		}
		_, _ = io.WriteString(progress, mark)
	}
	hopeless := func() bool {
		mu.Lock()
		defer mu.Unlock()
		return web.count(timedOut)+grpc.count(timedOut) >= maxTimeouts
	}

	slots := make(chan struct{}, inFlight)
	var open sync.WaitGroup
	for i := range probe.requests {
		slots <- struct{}{}
		if ctx.Err() != nil || hopeless() {
			break
		}
		open.Go(func() {
			defer func() { <-slots }()
			if i/runLength%2 == 0 {
				record(web, probe.web(ctx), "w")
			} else {
				record(grpc, probe.grpc(ctx), "g")
			}
		})
	}
	open.Wait()
	_, _ = fmt.Fprintf(progress, " %d\n\n", web.Sent+grpc.Sent)
	return web, grpc
}
