package main

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/splitproxy/splitproxy/bench/internal/report"
	"github.com/splitproxy/splitproxy/bench/internal/subject"
	"github.com/splitproxy/splitproxy/internal/testkit"
)

func TestMain(m *testing.M) {
	serveIfChild()
	dir, err := os.MkdirTemp("", "splitproxy-bench")
	if err != nil {
		panic(err)
	}
	defer func() { _ = os.RemoveAll(dir) }()
	splitproxy = filepath.Join(dir, "splitproxy")
	m.Run()
}

var (
	splitproxy string
	build      = sync.OnceValues(func() ([]byte, error) {
		return exec.Command("go", "build", "-C", "..", "-ldflags=-w", "-o", splitproxy, "./cmd/splitproxy").CombinedOutput()
	})
)

func TestEveryProxyServesEachKindOfWork(t *testing.T) {
	needPeers(t)
	testkit.Program(t, "ss", "iproute2")
	results := runBriefly(t, "beside-download,web-http2-tls,web-close,upload,websockets-2000", "splitproxy,haproxy,nghttpx,nginx")
	for _, s := range results.Shapes {
		for _, result := range s.Results {
			if result.Failures() > 0 || len(result.Rounds) != 1 || result.Rounds[0].CPU+result.Rounds[0].Held <= 0 {
				t.Errorf("%s, %s: %+v", s.Name, result.Subject, result)
			}
		}
	}
}

func TestNeighboursDoTheirWork(t *testing.T) {
	testkit.Program(t, "nginx", "nginx-light")
	for _, s := range runBriefly(t, "beside-download,beside-handshakes,beside-event", "splitproxy").Shapes {
		if round := s.Results[0].Rounds[0]; round.Calls != 10 || round.NeighbourRate+round.NeighbourTime <= 0 {
			t.Errorf("%s: %+v", s.Name, round)
		}
	}
}

func TestHandshakesOfNginxAreCounted(t *testing.T) {
	testkit.Program(t, "nginx", "nginx-light")
	results := runBriefly(t, "argocd", "splitproxy").Shapes[0].Results
	if usual, full := results[0].Handshakes, results[1].Handshakes; usual.Made == 0 || full.Made == 0 || full.Resumed != 0 {
		t.Errorf("got %+v, and with no resumption %+v", usual, full)
	}
}

func TestPeersShakeHandsForEachPageOfArgoCD(t *testing.T) {
	needPeers(t)
	results := runBriefly(t, "argocd", "haproxy,nghttpx,nginx").Shapes[0].Results
	for _, r := range results {
		if h := r.Handshakes; r.Failures() > 0 || (h.Made == h.Pages) == r.Aside || !r.Aside && h.Resumed == 0 {
			t.Errorf("%s: got %+v and errors %v", r.Subject, h, r.Errors)
		}
	}
	if !results[1].Aside {
		t.Errorf("%s is not HAProxy's aside", results[1].Subject)
	}
}

func TestEveryTailShapeHasEnoughSamples(t *testing.T) {
	for _, s := range tailShapes() {
		if each := s.plan.Rate * int(s.duration.Milliseconds()) / 1000; each < 1000 || each*s.rounds < 10_000 {
			t.Errorf("%s has %d rounds of %d samples", s.name, s.rounds, each)
		}
	}
}

func TestStalledDownloadsAreChargedTheirSockets(t *testing.T) {
	testkit.Program(t, "ss", "iproute2")
	if round := runBriefly(t, "stalled-downloads", "splitproxy").Shapes[0].Results[0].Rounds[0]; round.Kernel <= 0 || round.Held <= round.Kernel {
		t.Errorf("got %+v", round)
	}
}

func TestOtherGeneratorsAreCounted(t *testing.T) {
	testkit.Program(t, "h2load", "nghttp2-client")
	testkit.Program(t, "wrk", "wrk")
	o := briefly(t, "grpc-tls,web-close", "tcp-copy")
	var generators []string
	for _, s := range resultsOf(t, o).Shapes {
		for _, result := range s.Results {
			if generators = append(generators, result.Generator); result.Failures() > 0 || result.Rounds[0].CPU <= 0 {
				t.Errorf("%s: %+v", s.Name, result)
			}
		}
	}
	if want := []string{"h2load", ownGenerator, "wrk", ownGenerator}; !slices.Equal(generators, want) {
		t.Errorf("got %v, want %v", generators, want)
	}
}

func TestProfileIsWrittenAndABrokenBaselineIsOnlyReported(t *testing.T) {
	o := briefly(t, "upload", "splitproxy", "-profile", "-baseline", "false")
	resultsOf(t, o)
	if _, err := gzip.NewReader(bytes.NewReader(read(t, o.out, "profiles/upload.splitproxy.pprof"))); err != nil {
		t.Error(err)
	}
	if text := string(read(t, o.out, "results.md")); !strings.Contains(text, "- baseline: baseline exited") {
		t.Errorf("no word of the baseline in\n%s", text)
	}
}

func needPeers(t *testing.T) {
	t.Helper()
	testkit.Program(t, "haproxy", "haproxy")
	testkit.Program(t, "nghttpx", "nghttp2-proxy")
	testkit.Program(t, "nginx", "nginx-light")
}

// runBriefly uses only our own generator.
func runBriefly(t *testing.T, shapes, subjects string) report.Report {
	t.Helper()
	o := briefly(t, shapes, subjects)
	for i := range o.shapes {
		o.shapes[i].generators = []string{ownGenerator}
	}
	return resultsOf(t, o)
}

// briefly makes each shape short and small.
func briefly(t *testing.T, shapes, subjects string, flags ...string) options {
	t.Helper()
	dir := t.TempDir()
	if output, err := build(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	o, err := parseOptions(append([]string{
		"-shapes", shapes, "-subjects", subjects,
		"-splitproxy", splitproxy, "-rounds=1", "-duration=50ms", "-pin=false", "-out", dir,
	}, flags...))
	if err != nil {
		t.Fatal(err)
	}
	for i := range o.shapes {
		s := &o.shapes[i]
		s.plan.Rate, s.plan.Lasting, s.plan.Conns, s.plan.WebConns = min(s.plan.Rate, 200), min(s.plan.Lasting, 10), min(s.plan.Conns, 5), min(s.plan.WebConns, 5)
		if s.neighbour != nil {
			small := *s.neighbour
			small.Handshakes, small.IdleConns, small.Watches = small.Handshakes/100, small.IdleConns/100, small.Watches/100
			s.neighbour = &small
		}
	}
	return o
}

// resultsOf fails the test if a call through splitproxy fails.
func resultsOf(t *testing.T, o options) (results report.Report) {
	t.Helper()
	var out strings.Builder
	if err := run(t.Context(), o, &out); err != nil {
		t.Fatalf("%v\n%s", err, &out)
	}
	if err := json.Unmarshal(read(t, o.out, "results.json"), &results); err != nil {
		t.Fatal(err)
	}
	return results
}

func read(t *testing.T, dir, name string) []byte {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(dir, name))
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func TestBadFlagsAreNamed(t *testing.T) {
	for args, want := range map[string]string{
		"-subjects envoy":                       `unknown subject "envoy"`,
		"-subjects haproxy:thread=2":            `unknown option "thread"`,
		"-subjects haproxy:threads":             "not KEY=VALUE",
		"-subjects direct,direct":               `two subjects are named "direct"`,
		"-subjects splitproxy:bin=/nowhere":     "/nowhere",
		"-subjects direct -shapes fanin":        `unknown shape "fanin"`,
		"-subjects direct -rounds -1":           "must be positive",
		"-subjects direct -shapes grpc -docs .": "whole families",
	} {
		if _, err := parseOptions(strings.Fields(args)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", args, err, want)
		}
	}
}

func TestMissingPeerIsNamed(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	o, err := parseOptions([]string{"-subjects", "direct,nghttpx", "-shapes", "upload"})
	if err != nil {
		t.Fatal(err)
	}
	if len(o.subjects) != 1 || o.subjects[0].Kind != subject.Direct || !strings.Contains(strings.Join(o.missing, ""), "nghttp2-proxy") {
		t.Errorf("subjects %v, missing %q", o.subjects, o.missing)
	}
}

func TestEverySubjectTakesEveryPlace(t *testing.T) {
	for round, want := range [][]int{{1, 2, 3}, {2, 3, 1}, {3, 1, 2}, {1, 2, 3}} {
		if got := rotated([]int{1, 2, 3}, round); !slices.Equal(got, want) {
			t.Errorf("round %d: got %v, want %v", round, got, want)
		}
	}
}
