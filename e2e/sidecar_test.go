package e2e

import (
	"encoding/json"
	"io"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/splitproxy/splitproxy/internal/testkit"
)

const messageMode = "GRPC_MODE=message"

var (
	anyPorts      = []string{"LISTEN=127.0.0.1:0", "WEB_LISTEN=127.0.0.1:0", "ADMIN_LISTEN=127.0.0.1:0"}
	listeningLine = regexp.MustCompile(`(?m)^\{.*"msg":"listening".*\}$`)
)

// sidecar is a running splitproxy, with the addresses that it logged.
type sidecar struct {
	*process
	Main, Web, Admin string
}

// startSidecar runs the proxy, which must exit cleanly when the test ends.
func startSidecar(t *testing.T, backend string, settings ...string) *sidecar {
	t.Helper()
	base := append([]string{"BACKEND=" + backend, "DRAIN_DELAY=0s", "DRAIN_TIMEOUT=1s"}, anyPorts...)
	s := &sidecar{process: splitproxy(t, append(base, settings...))}
	s.until("its ports to listen", func() bool { return json.Unmarshal([]byte(listeningLine.FindString(s.output())), s) == nil })
	t.Cleanup(func() {
		if s.running() {
			s.terminate()
			s.expect(0)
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

// get fetches a URL on a connection of its own.
func get(t *testing.T, url string) (status int, body string) {
	t.Helper()
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: testkit.Patience}
	response, err := client.Get(url)
	testkit.Check(t, err)
	defer func() { _ = response.Body.Close() }()
	text, err := io.ReadAll(response.Body)
	testkit.Check(t, err)
	return response.StatusCode, string(text)
}

func (s *sidecar) admin(path string) (status int, body string) {
	s.t.Helper()
	return get(s.t, "http://"+s.Admin+path)
}

func (s *sidecar) untilReadiness(want int) (body string) {
	s.t.Helper()
	s.until("/readyz to be "+strconv.Itoa(want), func() bool {
		var status int
		status, body = s.admin("/readyz")
		return status == want
	})
	return body
}

// metric adds up the samples of name whose labels contain label.
func (s *sidecar) metric(name, label string) (sum int) {
	s.t.Helper()
	_, page := s.admin("/metrics")
	if !strings.Contains(page, "# TYPE "+name+" ") {
		s.t.Fatalf("there is no metric %s", name)
	}
	for _, sample := range regexp.MustCompile(`(?m)^`+name+`(\{.*\})? (\S+)$`).FindAllStringSubmatch(page, -1) {
		if strings.Contains(sample[1], label) {
			value, err := strconv.ParseFloat(sample[2], 64)
			testkit.Check(s.t, err)
			sum += int(value)
		}
	}
	return sum
}
