package load

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"time"

	"github.com/splitproxy/splitproxy/bench/internal/service"
)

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
