package deploy

import (
	"bytes"
	"net/http"
	"os/exec"
	"strings"
	"testing"

	"github.com/splitproxy/splitproxy/internal/testkit"
)

// output runs a command that must succeed, and returns its standard output.
func output(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s%s", cmd, err, out, &stderr)
	}
	return strings.TrimSpace(string(out))
}

// daemon runs a program until the test ends.
func daemon(t *testing.T, cmd *exec.Cmd) {
	t.Helper()
	var log bytes.Buffer
	cmd.Stdout, cmd.Stderr = &log, &log
	cmd.WaitDelay = testkit.Patience
	testkit.StartChild(t, cmd)
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
		if t.Failed() {
			t.Logf("end of %s's log:\n%s", cmd.Path, log.Bytes()[max(0, log.Len()-2000):])
		}
	})
}

// freePorts returns distinct loopback ports, for programs that cannot be given
// a listener.
func freePorts(t *testing.T, n int) []string {
	t.Helper()
	var ports []string
	for range n {
		ports = append(ports, strings.TrimPrefix(testkit.ReserveAddr(t), "127.0.0.1:"))
	}
	return ports
}

func waitFor200(t *testing.T, target string) {
	t.Helper()
	client := http.Client{Timeout: testkit.Patience}
	testkit.Eventually(t, "200 from "+target, func() bool {
		response, err := client.Get("http://" + target)
		if err != nil {
			return false
		}
		_ = response.Body.Close()
		return response.StatusCode == http.StatusOK
	})
}
