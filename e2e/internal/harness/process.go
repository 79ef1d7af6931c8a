// Package harness runs what the end-to-end suites drive: the built binary, nginx,
// Chromium and any other program.
package harness

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/splitproxy/splitproxy/internal/testkit"
)

// Process is a program that runs until the test ends, or less.
type Process struct {
	T      *testing.T
	Cmd    *exec.Cmd
	Log    string // the file that takes stdout and stderr
	Exited chan struct{}
}

// Start runs cmd, and shows the end of its output if the test fails.
func Start(t *testing.T, cmd *exec.Cmd) *Process {
	t.Helper()
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	testkit.Check(t, err)
	defer func() { _ = log.Close() }()
	cmd.Stdout, cmd.Stderr = log, log
	testkit.StartChild(t, cmd)
	p := &Process{T: t, Cmd: cmd, Log: log.Name(), Exited: make(chan struct{})}
	go func() {
		_ = cmd.Wait()
		close(p.Exited)
	}()
	t.Cleanup(func() {
		p.Kill()
		if output := p.Output(); t.Failed() && output != "" {
			t.Logf("%s ended its output with:\n%s", filepath.Base(cmd.Path), output[max(0, len(output)-3000):])
		}
	})
	return p
}

func (p *Process) Output() string {
	text, _ := os.ReadFile(p.Log)
	return string(text)
}

func (p *Process) Running() bool {
	select {
	case <-p.Exited:
		return false
	default:
		return true
	}
}

func (p *Process) Terminate() { _ = p.Cmd.Process.Signal(syscall.SIGTERM) }

func (p *Process) Kill() {
	_ = p.Cmd.Process.Kill()
	<-p.Exited
}

// Wait returns the exit code, or -1 if a signal ended the process.
func (p *Process) Wait() int {
	p.T.Helper()
	select {
	case <-p.Exited:
	case <-time.After(4 * testkit.Patience):
		p.T.Fatalf("%s did not exit", p.Cmd)
	}
	return p.Cmd.ProcessState.ExitCode()
}

// Expect waits for the process to exit with code, having printed each of texts.
func (p *Process) Expect(code int, texts ...string) {
	p.T.Helper()
	if got := p.Wait(); got != code {
		p.T.Errorf("%s: exit code %d, want %d", p.Cmd, got, code)
	}
	for _, text := range texts {
		if !strings.Contains(p.Output(), text) {
			p.T.Errorf("%s did not print %q", p.Cmd, text)
		}
	}
}

// Until waits for a condition that only the running process can bring about.
func (p *Process) Until(what string, done func() bool) {
	p.T.Helper()
	testkit.Eventually(p.T, what, func() bool {
		p.T.Helper()
		if !p.Running() {
			p.T.Fatalf("%s exited before %s", p.Cmd, what)
		}
		return done()
	})
}

func (p *Process) UntilPrinted(text string) {
	p.T.Helper()
	p.Until("the output "+text, func() bool { return strings.Contains(p.Output(), text) })
}

func (p *Process) UntilListening(addr string) {
	p.T.Helper()
	p.Until("a listener on "+addr, func() bool { return Accepts(addr) })
}
