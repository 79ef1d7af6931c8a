//go:build !linux

package testkit

import (
	"os/exec"
	"testing"
)

// StartChild starts a program. Only on Linux does it die with the test binary.
func StartChild(t testing.TB, cmd *exec.Cmd) {
	t.Helper()
	Check(t, cmd.Start())
}
