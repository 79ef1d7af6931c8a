package e2e

import (
	"encoding/json"
	"os"
	"os/exec"
	"sync"
	"testing"

	"github.com/splitproxy/splitproxy/e2e/internal/harness"
	"github.com/splitproxy/splitproxy/internal/testkit"
)

// confinedSidecar runs under limits that a shell has set, and logs to a pipe, as
// a container does.
type confinedSidecar struct {
	*sidecar
	// logBlocked is held to leave that pipe unread.
	logBlocked sync.Mutex
}

// startConfined is startSidecar after the shell command limits, such as ulimit.
func startConfined(t *testing.T, limits, backend string, settings ...string) *confinedSidecar {
	t.Helper()
	reader, writer, err := os.Pipe()
	testkit.Check(t, err)
	cmd := exec.Command("sh", "-c", limits+` && exec "$0" 2>&3 3>&-`, harness.Binary())
	cmd.Dir, cmd.ExtraFiles = t.TempDir(), []*os.File{writer}
	for _, setting := range append(append([]string{"BACKEND=" + backend, "DRAIN_DELAY=0s", "DRAIN_TIMEOUT=1s"}, ownPorts(t)...), settings...) {
		cmd.Env = append(cmd.Env, "SPLITPROXY_"+setting)
	}
	s := &confinedSidecar{sidecar: &sidecar{process: start(t, cmd)}}
	testkit.Check(t, writer.Close())
	log, err := os.OpenFile(s.Log, os.O_WRONLY|os.O_APPEND, 0)
	testkit.Check(t, err)
	go s.copyLog(log, reader)

	s.Until("its ports to listen", func() bool { return json.Unmarshal([]byte(listeningLine.FindString(s.Output())), s.sidecar) == nil })
	t.Cleanup(func() {
		if s.Running() {
			s.Terminate()
			s.Expect(0)
		}
	})
	return s
}

func (s *confinedSidecar) copyLog(log, pipe *os.File) {
	defer func() { _, _ = log.Close(), pipe.Close() }()
	for buffer := make([]byte, 4<<10); ; {
		n, err := pipe.Read(buffer)
		if err != nil {
			return
		}
		s.logBlocked.Lock()
		_, _ = log.Write(buffer[:n])
		s.logBlocked.Unlock()
	}
}
