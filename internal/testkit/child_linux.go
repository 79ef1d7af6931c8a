package testkit

import (
	"os/exec"
	"syscall"
	"testing"
)

// StartChild starts a program that dies with the test binary, since no cleanup
// runs after a timeout or a kill. A sidecar left behind would go on probing its
// backend's port, and a later test that got the port would count its connections.
func StartChild(t testing.TB, cmd *exec.Cmd) {
	t.Helper()
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	Check(t, cmd.Start())
}
