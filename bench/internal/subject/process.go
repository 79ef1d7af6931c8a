package subject

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/splitproxy/splitproxy/bench/internal/load"
)

const startTimeout = 30 * time.Second

// Process is a running program, which forks no workers. With only a Target, it stands
// for no proxy at all, and uses nothing.
type Process struct {
	Target load.Target
	admin  netip.AddrPort
	name   string
	pid    int
	log    string
	exited chan struct{}
}

type command struct {
	name, cores string
	config      string // the template to write, if any
	args, env   []string
	site        site
}

func (c command) start(ctx context.Context, parent string) (*Process, error) {
	dir, err := os.MkdirTemp(parent, "")
	if err != nil {
		return nil, err
	}
	if c.config != "" {
		if err := c.site.write(dir, c.config); err != nil {
			return nil, err
		}
	}
	log, err := os.Create(filepath.Join(dir, "log"))
	if err != nil {
		return nil, err
	}
	defer func() { _ = log.Close() }()
	if c.cores != "" {
		c.args = append([]string{"taskset", "--cpu-list", c.cores}, c.args...)
	}
	cmd := exec.Command(c.args[0], c.args[1:]...)
	// Nothing else is inherited, so that no stray variable changes a default.
	cmd.Env = append([]string{"HOME=" + dir, "OPENSSL_CONF=" + os.Getenv("OPENSSL_CONF")}, c.env...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = dir, log, log
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	if err := cmd.Start(); err != nil {
		return nil, fmt.Errorf("%s: %w", c.name, err)
	}
	p := &Process{
		Target: load.Target{Main: c.site.Main, Web: c.site.Web, TLS: c.site.TLS}, admin: c.site.admin,
		name: c.name, pid: cmd.Process.Pid, log: log.Name(), exited: make(chan struct{}),
	}
	go func() {
		_ = cmd.Wait() // any end is reported by alive, with the log
		close(p.exited)
	}()
	for _, address := range []netip.AddrPort{p.Target.Main, p.Target.Web} {
		if err := p.awaitPort(ctx, address); err != nil {
			p.Stop()
			return nil, err
		}
	}
	return p, nil
}

func (p *Process) awaitPort(ctx context.Context, address netip.AddrPort) error {
	for giveUp := time.Now().Add(startTimeout); time.Now().Before(giveUp); time.Sleep(5 * time.Millisecond) {
		if err := errors.Join(ctx.Err(), p.alive()); err != nil {
			return err
		}
		if conn, err := net.Dial("tcp", address.String()); err == nil {
			return conn.Close()
		}
	}
	return p.failure("did not listen")
}

func (p *Process) alive() error {
	select {
	case <-p.exited:
		return p.failure("exited")
	default:
		return nil
	}
}

func (p *Process) failure(what string) error {
	log, _ := os.ReadFile(p.log)
	return fmt.Errorf("%s %s; its log ends:\n%s", p.name, what, log[max(0, len(log)-4096):])
}

func (p *Process) Stop() {
	if p != nil && p.pid != 0 && p.alive() == nil {
		_ = syscall.Kill(-p.pid, syscall.SIGKILL)
		<-p.exited
	}
}

// CPU is the user and system time of the process. It is exact for
// a thread that is asleep, and up to a scheduler tick behind for one that runs.
// It fails if the process has exited.
func (p *Process) CPU() (time.Duration, error) {
	if p.pid == 0 {
		return 0, nil
	}
	// This is clock_getcpuclockid(3): nanoseconds, with threads that have ended.
	var clock unix.Timespec
	err := unix.ClockGettime(int32(^p.pid<<3|2), &clock)
	return time.Duration(clock.Nano()), cmp.Or(p.alive(), os.NewSyscallError("clock_gettime", err))
}
