package testkit

import (
	"io"
	"os"
	"os/exec"
	"testing"
	"time"
)

func TestChildDiesWithTheTestBinary(t *testing.T) {
	const abandon = "TESTKIT_ABANDON_A_CHILD"
	if os.Getenv(abandon) != "" {
		child := exec.Command("sleep", "60")
		child.Stdout = os.Stdout
		StartChild(t, child)
		os.Exit(3)
	}
	output, input, err := os.Pipe()
	Check(t, err)
	defer func() { _ = output.Close() }()
	parent := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	parent.Env, parent.Stdout = append(os.Environ(), abandon+"=1"), input
	if err := parent.Run(); parent.ProcessState.ExitCode() != 3 {
		t.Fatalf("no child was started: %v", err)
	}
	Check(t, input.Close())
	Check(t, output.SetReadDeadline(time.Now().Add(Patience)))
	if _, err := io.ReadAll(output); err != nil {
		t.Errorf("the child still holds its output open: %v", err)
	}
}
