package subject

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/splitproxy/splitproxy/bench/internal/load"
)

// Launcher starts processes, each in a directory of its own under Dir.
type Launcher struct {
	Dir string
	// The cores of each role, as taskset takes them. Empty means any.
	ProxyCores, BackendCores, LoadCores string
}

// Start runs a subject in front of backend.
func (l Launcher) Start(ctx context.Context, s Subject, backend netip.AddrPort, traffic Traffic) (*Process, error) {
	if s.Kind == Direct {
		return &Process{Target: load.Target{Main: backend, Web: backend}}, nil
	}
	at, err := newSite(backend)
	if err != nil {
		return nil, err
	}
	at.Traffic, at.options = traffic, s.options
	if s.Kind != Splitproxy && s.Kind != MessageMode && s.Kind != Nginx {
		at.Web = at.Main
	}
	c := command{name: s.Name, cores: l.ProxyCores, site: at, args: []string{s.program}}
	switch s.Kind {
	case TCPCopy:
		c.args = append(c.args, string(TCPCopy), at.Main.String(), backend.String())
	case MessageMode:
		c.env = []string{"SPLITPROXY_GRPC_MODE=message"}
		fallthrough
	case Splitproxy:
		c.env = append(c.env, "SPLITPROXY_BACKEND="+backend.String(), "SPLITPROXY_LISTEN="+at.Main.String(),
			"SPLITPROXY_WEB_LISTEN="+at.Web.String(), "SPLITPROXY_ADMIN_LISTEN=127.0.0.1:0")
	default:
		p := peers[s.Kind]
		c.config, c.env = p.config, p.env
		c.args = slices.Concat(c.args, p.args, []string{p.config})
	}
	c.env = slices.Concat(c.env, s.env)
	return c.start(ctx, l.Dir)
}

// Backend runs this program again, as the backend of the given name.
func (l Launcher) Backend(ctx context.Context, name string) (*Process, error) {
	self, selfErr := os.Executable()
	at, err := newSite(netip.AddrPort{})
	if err := errors.Join(selfErr, err); err != nil {
		return nil, err
	}
	at.Web = at.Main
	c := command{name: name + " backend", cores: l.BackendCores, site: at, args: []string{self, name, at.Main.String()}}
	return c.start(ctx, l.Dir)
}

// Ingress runs nginx in front of sidecar: with one pool to its main port, or
// with a pool to each of its ports.
func (l Launcher) Ingress(ctx context.Context, nginx Subject, sidecar load.Target, twoPorts bool) (*Process, error) {
	at, err := newSite(sidecar.Main)
	if err != nil {
		return nil, err
	}
	if twoPorts {
		at.WebBackend = sidecar.Web
	}
	c := command{name: "ingress", cores: l.LoadCores, site: at, config: "ingress.conf"}
	c.args = slices.Concat([]string{nginx.program}, peers[Nginx].args, []string{c.config})
	return c.start(ctx, l.Dir)
}

func newSite(backend netip.AddrPort) (site, error) {
	// Go restores the low soft limit in a child, unless the limit is set by hand.
	var files syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files); err != nil {
		return site{}, fmt.Errorf("limit on open files: %w", err)
	}
	files.Cur = min(files.Max, 20_000)
	if err := syscall.Setrlimit(syscall.RLIMIT_NOFILE, &files); err != nil {
		return site{}, fmt.Errorf("limit on open files: %w", err)
	}
	at := site{Backend: backend, Files: int(files.Cur)}
	for _, address := range []*netip.AddrPort{&at.Main, &at.Web} {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return site{}, err
		}
		defer func() { _ = listener.Close() }() // held, so that the two differ
		*address = listener.Addr().(*net.TCPAddr).AddrPort()
	}
	return at, nil
}

// Pin gives the subject the last core to itself, and this process the first.
// The backend has the second if there are more than two.
func (l *Launcher) Pin() error {
	var allowed unix.CPUSet
	if err := unix.SchedGetaffinity(0, &allowed); err != nil {
		return os.NewSyscallError("sched_getaffinity", err)
	}
	var cores []string
	for core := 0; len(cores) < allowed.Count(); core++ {
		if allowed.IsSet(core) {
			cores = append(cores, strconv.Itoa(core))
		}
	}
	if len(cores) < 2 {
		return errors.New("pinning needs two cores: use -pin=false")
	}
	l.LoadCores, l.BackendCores, l.ProxyCores = cores[0], cores[min(1, len(cores)-2)], cores[len(cores)-1]
	output, err := exec.Command("taskset", "--all-tasks", "--cpu-list", "--pid", l.LoadCores, strconv.Itoa(os.Getpid())).CombinedOutput()
	if err != nil {
		return fmt.Errorf("taskset: %w: %s", err, output)
	}
	runtime.GOMAXPROCS(1)
	return nil
}
