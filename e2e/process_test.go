package e2e

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/splitproxy/splitproxy/internal/testkit"
)

// process is a program that runs until the test ends, or less.
type process struct {
	t      *testing.T
	cmd    *exec.Cmd
	log    string // the file that takes stdout and stderr
	exited chan struct{}
}

func start(t *testing.T, cmd *exec.Cmd) *process {
	t.Helper()
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	testkit.Check(t, err)
	defer func() { _ = log.Close() }()
	cmd.Stdout, cmd.Stderr = log, log
	testkit.Check(t, cmd.Start())
	p := &process{t: t, cmd: cmd, log: log.Name(), exited: make(chan struct{})}
	go func() {
		_ = cmd.Wait()
		close(p.exited)
	}()
	t.Cleanup(func() {
		p.kill()
		if output := p.output(); t.Failed() && output != "" {
			t.Logf("%s ended its output with:\n%s", filepath.Base(cmd.Path), output[max(0, len(output)-3000):])
		}
	})
	return p
}

func (p *process) output() string {
	text, _ := os.ReadFile(p.log)
	return string(text)
}

func (p *process) running() bool {
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}

func (p *process) terminate() { _ = p.cmd.Process.Signal(syscall.SIGTERM) }

func (p *process) kill() {
	_ = p.cmd.Process.Kill()
	<-p.exited
}

// wait returns the exit code, or -1 if a signal ended the process.
func (p *process) wait() int {
	p.t.Helper()
	select {
	case <-p.exited:
	case <-time.After(4 * testkit.Patience):
		p.t.Fatalf("%s did not exit", p.cmd)
	}
	return p.cmd.ProcessState.ExitCode()
}

// expect waits for the process to exit with code, having printed each of texts.
func (p *process) expect(code int, texts ...string) {
	p.t.Helper()
	if got := p.wait(); got != code {
		p.t.Errorf("%s: exit code %d, want %d", p.cmd, got, code)
	}
	for _, text := range texts {
		if !strings.Contains(p.output(), text) {
			p.t.Errorf("%s did not print %q", p.cmd, text)
		}
	}
}

// until waits for a condition that only the running process can bring about.
func (p *process) until(what string, done func() bool) {
	p.t.Helper()
	testkit.Eventually(p.t, what, func() bool {
		p.t.Helper()
		if !p.running() {
			p.t.Fatalf("%s exited before %s", p.cmd, what)
		}
		return done()
	})
}

func (p *process) untilPrinted(text string) {
	p.t.Helper()
	p.until("the output "+text, func() bool { return strings.Contains(p.output(), text) })
}

func (p *process) untilListening(addr string) {
	p.t.Helper()
	p.until("a listener on "+addr, func() bool { return accepts(addr) })
}

func accepts(addr string) bool {
	conn, err := net.Dial("tcp", addr)
	if err == nil {
		_ = conn.Close()
	}
	return err == nil
}

// freeAddr is for programs that cannot choose a port and report it.
func freeAddr(t *testing.T) string {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testkit.Check(t, err)
	defer func() { _ = listener.Close() }()
	return listener.Addr().String()
}

func portOf(addr string) string {
	_, port, _ := net.SplitHostPort(addr)
	return port
}
