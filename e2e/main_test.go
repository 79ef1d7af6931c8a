package e2e

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/splitproxy/splitproxy/internal/testkit"
)

const version = "v0.0.0-e2e"

var binary string

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "splitproxy-e2e")
	if err != nil {
		panic(err)
	}
	binary = filepath.Join(dir, "splitproxy")
	build := exec.Command("go", "build", "-buildvcs=false", "-o", binary, "-ldflags", "-X main.version="+version, "../cmd/splitproxy")
	exitCode := 1
	if output, err := build.CombinedOutput(); err != nil {
		fmt.Fprintf(os.Stderr, "building splitproxy: %v\n%s", err, output)
	} else {
		exitCode = m.Run()
	}
	_ = os.RemoveAll(dir)
	os.Exit(exitCode)
}

// dependOnSources lists the binary's source directories. This package imports
// none of them, so go test would otherwise reuse a result after they change.
var dependOnSources = sync.OnceFunc(func() {
	for _, dir := range []string{"../cmd", "../internal", "../pool", "../proxy"} {
		_ = filepath.WalkDir(dir, func(_ string, _ fs.DirEntry, err error) error { return err })
	}
})

// splitproxy starts the binary outside the checkout. Settings are NAME=value,
// without the prefix.
func splitproxy(t *testing.T, settings []string, args ...string) *process {
	t.Helper()
	dependOnSources()
	cmd := exec.Command(binary, args...)
	cmd.Dir = t.TempDir()
	cmd.Env = slices.DeleteFunc(os.Environ(), func(entry string) bool { return strings.HasPrefix(entry, "SPLITPROXY_") })
	cmd.Env = append(cmd.Env, "GOMEMLIMIT=440MiB") // as the kustomize component sets it
	for _, setting := range settings {
		cmd.Env = append(cmd.Env, "SPLITPROXY_"+setting)
	}
	return start(t, cmd)
}

// scaled returns n at full size, and a tenth of it otherwise.
func scaled(n int) int {
	if testkit.Full() {
		return n
	}
	return n / 10
}
