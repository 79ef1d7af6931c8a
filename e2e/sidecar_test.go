package e2e

import (
	"encoding/json"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/splitproxy/splitproxy/internal/testkit"
)

const messageMode = "GRPC_MODE=message"

var listeningLine = regexp.MustCompile(`(?m)^\{.*"msg":"listening".*\}$`)

// ownPorts reserves the traffic ports, because an ingress or a client may go on
// dialling a sidecar that has stopped.
func ownPorts(t *testing.T) []string {
	t.Helper()
	return []string{"LISTEN=" + freeAddr(t), "WEB_LISTEN=" + freeAddr(t), "ADMIN_LISTEN=127.0.0.1:0"}
}

// sidecar is a running splitproxy, with the addresses that it logged.
type sidecar struct {
	*process
	Main, Web, Admin string
}

// startSidecar runs the proxy, which must exit cleanly when the test ends.
func startSidecar(t *testing.T, backend string, settings ...string) *sidecar {
	t.Helper()
	base := append([]string{"BACKEND=" + backend, "DRAIN_DELAY=0s", "DRAIN_TIMEOUT=1s"}, ownPorts(t)...)
	s := &sidecar{process: splitproxy(t, append(base, settings...))}
	s.Until("its ports to listen", func() bool { return json.Unmarshal([]byte(listeningLine.FindString(s.Output())), s) == nil })
	t.Cleanup(func() {
		if s.Running() {
			s.Terminate()
			s.Expect(0)
		}
	})
	return s
}

func inBothModes(t *testing.T, test func(t *testing.T, mode string)) {
	for _, mode := range []string{"frame", "message"} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			test(t, "GRPC_MODE="+mode)
		})
	}
}

func (s *sidecar) admin(path string) (status int, body string) {
	s.T.Helper()
	return get(s.T, "http://"+s.Admin+path)
}

func (s *sidecar) untilReadiness(want int) (body string) {
	s.T.Helper()
	s.Until("/readyz to be "+strconv.Itoa(want), func() bool {
		var status int
		status, body = s.admin("/readyz")
		return status == want
	})
	return body
}

// metric adds up the samples of name whose labels contain label.
func (s *sidecar) metric(name, label string) (sum int) {
	s.T.Helper()
	_, page := s.admin("/metrics")
	if !strings.Contains(page, "# TYPE "+name+" ") {
		s.T.Fatalf("there is no metric %s", name)
	}
	for _, sample := range regexp.MustCompile(`(?m)^`+name+`(\{.*\})? (\S+)$`).FindAllStringSubmatch(page, -1) {
		if strings.Contains(sample[1], label) {
			value, err := strconv.ParseFloat(sample[2], 64)
			testkit.Check(s.T, err)
			sum += int(value)
		}
	}
	return sum
}
