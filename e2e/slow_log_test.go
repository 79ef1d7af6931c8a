package e2e

import (
	"bufio"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/splitproxy/splitproxy/e2e/internal/harness"
	"github.com/splitproxy/splitproxy/internal/logqueue"
	"github.com/splitproxy/splitproxy/internal/testkit"
)

// startWithLogPipe runs the proxy with its access log in a pipe, which is read as
// far as the line that gives the ports. It then sends more than a pipe holds.
func startWithLogPipe(t *testing.T, requests int, settings ...string) (s *sidecar, pipe *os.File, log io.Reader) {
	t.Helper()
	pipe, stderr, err := os.Pipe()
	testkit.Check(t, err)
	t.Cleanup(func() { _ = pipe.Close() })
	cmd := exec.Command(harness.Binary())
	cmd.Stderr = stderr
	for _, setting := range append(append([]string{"BACKEND=" + startBackend(t).URL(), "ACCESS_LOG=true", "DRAIN_DELAY=0s"}, ownPorts(t)...), settings...) {
		cmd.Env = append(cmd.Env, "SPLITPROXY_"+setting)
	}
	testkit.StartChild(t, cmd)
	_ = stderr.Close()
	s = &sidecar{process: &process{T: t, Cmd: cmd, Exited: make(chan struct{})}}
	go func() {
		_ = cmd.Wait()
		close(s.Exited)
	}()
	t.Cleanup(s.Kill)
	lines := bufio.NewReader(pipe)
	first, err := lines.ReadBytes('\n')
	testkit.Check(t, err)
	testkit.Check(t, json.Unmarshal(first, s))

	conn := testkit.DialGRPC(t, s.Main, nil)
	for range requests {
		testkit.Check(t, conn.Invoke(testkit.Context(t), testkit.EchoMethod, []byte("hello"), new([]byte)))
	}
	testkit.Check(t, newClient(t, s.Web, s.Main).get(testkit.Context(t), 1))
	s.untilReadiness(http.StatusOK)
	return s, pipe, lines
}

func TestAnUnreadLogStopsNeitherTrafficNorExit(t *testing.T) {
	t.Parallel()
	proxy, _, _ := startWithLogPipe(t, 4500)
	if proxy.metric("splitproxy_log_lines_dropped_total", "") == 0 {
		t.Error("no line was counted as dropped")
	}
	proxy.Terminate()
	proxy.Expect(0)
}

func TestAnUnreadLogDoesNotStopASecondSignal(t *testing.T) {
	t.Parallel()
	proxy, _, _ := startWithLogPipe(t, 600, "DRAIN_DELAY=1h")
	proxy.Terminate()
	proxy.untilReadiness(http.StatusServiceUnavailable)
	proxy.Terminate()
	proxy.Expect(1)
}

func TestExitFlushesTheLog(t *testing.T) {
	t.Parallel()
	const calls = 600
	// The proxy waits only so long for its reader. On a busy machine this one may
	// be later than that, and then it takes another try.
	testkit.Eventually(t, "a reader that is in time", func() bool {
		proxy, _, log := startWithLogPipe(t, calls)
		began := time.Now()
		proxy.Terminate()
		testkit.Eventually(t, "its admin port to close", func() bool { return !accepts(proxy.Admin) })
		time.Sleep(50 * time.Millisecond) // time to exit, if it did not wait
		text, err := io.ReadAll(log)
		testkit.Check(t, err)
		if got := strings.Count(string(text), `"msg":"request"`); got != calls+1 || !strings.Contains(string(text), `"stopped"`) {
			if time.Since(began) >= logqueue.FlushTimeout {
				return false
			}
			t.Errorf("the log has %d of %d requests, and ends with %s", got, calls+1, text[max(0, len(text)-200):])
		}
		proxy.Expect(0)
		return true
	})
}

func TestTheProxyOutlivesItsLogsReader(t *testing.T) {
	t.Parallel()
	proxy, pipe, _ := startWithLogPipe(t, 0)
	testkit.Check(t, pipe.Close())
	testkit.Check(t, newClient(t, proxy.Web, proxy.Main).get(testkit.Context(t), 2))
	proxy.Until("the line to count as dropped", func() bool { return proxy.metric("splitproxy_log_lines_dropped_total", "") > 0 })
}

func TestAFailedStartPrintsItsWarningsAndThenItsError(t *testing.T) {
	t.Parallel()
	p := splitproxy(t, []string{"BAKCEND=x", "MAX_CALLS=many"})
	p.Expect(2, "SPLITPROXY_BAKCEND", "splitproxy: SPLITPROXY_MAX_CALLS")
	if output := p.Output(); strings.Index(output, "BAKCEND") > strings.Index(output, "splitproxy: ") {
		t.Errorf("the warning comes last:\n%s", output)
	}
}

// grpc-go has a log of its own, which it writes on a call's goroutine.
func TestGRPCGoWritesNothingPastTheQueue(t *testing.T) {
	t.Parallel()
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/grpc")
		w.Header().Set("Grpc-Status", "5")
		w.Header().Set("Not!Metadata", "é")
	}))
	server.Config.Protocols = new(http.Protocols)
	server.Config.Protocols.SetUnencryptedHTTP2(true)
	server.Start()
	t.Cleanup(server.Close)
	proxy := startSidecar(t, server.URL, messageMode)
	if newClient(t, proxy.Web, proxy.Main).unary(testkit.Context(t), 1) == nil {
		t.Error("the call succeeded")
	}
	proxy.Terminate()
	proxy.Expect(0)
	for line := range strings.Lines(proxy.Output()) {
		if !json.Valid([]byte(line)) {
			t.Errorf("a line went past the logger: %s", line)
		}
	}
}
