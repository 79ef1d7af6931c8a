package load

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"time"

	"github.com/splitproxy/splitproxy/bench/internal/service"
)

// Tool applies a plan with a program that others wrote, and keeps its input
// files in dir.
type Tool func(ctx context.Context, dir string, plan Plan, target Target, duration time.Duration) (Tally, error)

var (
	h2loadCalls    = regexp.MustCompile(`(\d+) succeeded`)
	h2loadFailures = regexp.MustCompile(`(?P<count>[1-9]\d*) (?P<cause>failed)`)
	wrkCalls       = regexp.MustCompile(`(\d+) requests in`)
	wrkFailures    = regexp.MustCompile(`(?P<cause>connect|read|write|timeout|Non-2xx or 3xx responses):? (?P<count>[1-9]\d*)`)
)

// H2load applies the HTTP/2 requests of a plan, with no HPACK table and one
// user's headers. It checks only the HTTP status, and gives no latencies.
// It sends a number of requests in proportion to duration, because h2load's own
// timer never stops a client that is still connecting.
func H2load(ctx context.Context, dir string, plan Plan, target Target, duration time.Duration) (Tally, error) {
	const usualRate = 40_000
	requests := max(plan.Conns*plan.InFlight, int(usualRate*duration.Seconds()))
	args := append(headerArgs(plan.Kind != Page), "-H", ":authority: "+host,
		"--header-table-size=0", "--encoder-header-table-size=0", "--requests="+strconv.Itoa(requests),
		"--clients="+strconv.Itoa(plan.Conns), "--max-concurrent-streams="+strconv.Itoa(plan.InFlight))
	path := service.PagePath
	if plan.Kind != Page {
		message := filepath.Join(dir, "framed-message")
		if err := os.WriteFile(message, service.Message(), 0o600); err != nil {
			return Tally{}, err
		}
		path, args = service.SayPath, append(args, "--data="+message, "-H", "grpc-timeout: "+timeout())
	}
	args = append(args, scheme(target.TLS)+"://"+target.Main.String()+path)
	return count(exec.CommandContext(ctx, "h2load", args...), h2loadCalls, h2loadFailures)
}

// Wrk does the same for HTTP/1.1, for a whole number of seconds.
func Wrk(ctx context.Context, _ string, plan Plan, target Target, duration time.Duration) (Tally, error) {
	duration = max(time.Second, duration.Round(time.Second))
	args := append(headerArgs(false), "-H", "Host: "+host,
		"-t1", "-c"+strconv.Itoa(plan.WebConns), fmt.Sprintf("-d%.0fs", duration.Seconds()))
	if plan.Exchange == OneShot {
		args = append(args, "-H", "Connection: close")
	}
	args = append(args, scheme(target.TLS)+"://"+target.Web.String()+service.PagePath)
	return count(exec.CommandContext(ctx, "wrk", args...), wrkCalls, wrkFailures)
}

func headerArgs(grpc bool) []string {
	args := []string{"-H", idName + ": " + requestID()}
	for _, h := range userHeaders(0, grpc) {
		args = append(args, "-H", h.name+": "+h.value)
	}
	return args
}

func count(command *exec.Cmd, calls, failures *regexp.Regexp) (Tally, error) {
	begin := time.Now()
	output, err := command.CombinedOutput()
	if err != nil {
		return Tally{}, fmt.Errorf("%s: %w: %s", command.Path, err, output)
	}
	total := calls.FindSubmatch(output)
	if total == nil {
		return Tally{}, fmt.Errorf("%s gave no total: %s", command.Path, output)
	}
	tally := newTally()
	tally.Calls, _ = strconv.Atoi(string(total[1]))
	tally.Elapsed = time.Since(begin)
	for _, match := range failures.FindAllSubmatch(output, -1) {
		n, _ := strconv.Atoi(string(match[failures.SubexpIndex("count")]))
		tally.Errors[filepath.Base(command.Path)+": "+string(match[failures.SubexpIndex("cause")])] += n
	}
	return tally, nil
}

// Ghz applies the unary calls of a plan with ghz, which checks the status of
// each reply but not its body. It keeps its input files in dir.
func Ghz(ctx context.Context, dir string, plan Plan, target Target, duration time.Duration) (Tally, error) {
	proto, message := filepath.Join(dir, "echo.proto"), filepath.Join(dir, "message")
	err := errors.Join(
		os.WriteFile(proto, []byte(service.Proto), 0o600),
		os.WriteFile(message, service.Message()[service.PrefixSize:], 0o600))
	if err != nil {
		return Tally{}, err
	}
	command := exec.CommandContext(ctx, "ghz", "--insecure", "--format=json",
		"--proto="+proto, "--call="+service.Name+".Say",
		"--binary-file="+message, // spares ghz a template and a JSON parse for each call
		"--connections="+strconv.Itoa(plan.Conns), "--concurrency="+strconv.Itoa(plan.Conns*plan.InFlight),
		"--duration="+duration.String(), "--duration-stop=wait", "--timeout="+patience.String(),
		target.Main.String())
	command.Env, command.Stderr = append(os.Environ(), "GOGC=800"), os.Stderr
	output, err := command.Output()
	if err != nil {
		return Tally{}, fmt.Errorf("ghz: %w", err)
	}
	var report struct {
		Total   time.Duration
		Details []struct {
			Latency time.Duration
			Status  string
		}
	}
	if err := json.Unmarshal(output, &report); err != nil {
		return Tally{}, fmt.Errorf("ghz's report: %w", err)
	}
	tally := newTally()
	tally.Elapsed = report.Total
	for i, call := range report.Details {
		// ghz starts cold, so the first tenth count for all but latency.
		if i == len(report.Details)/10 {
			tally.Latency.Reset()
		}
		if call.Status == "OK" {
			tally.succeeded(call.Latency)
		} else {
			tally.failed("gRPC: " + call.Status)
		}
	}
	return tally, nil
}
