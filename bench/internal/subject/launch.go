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
	"runtime"
	"slices"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/splitproxy/splitproxy/bench/internal/load"
)

// Neighbour names the instrument that runs only while its core is idle.
const Neighbour = "neighbour"

// Launcher starts processes, each in a directory of its own under Dir.
type Launcher struct {
	Dir string
	// Host is where they listen. The default is loopback.
	Host netip.Addr
	// The cores of each role, as taskset takes them. Empty means any.
	ProxyCores, BackendCores, LoadCores string
	// Profiles lets Profile be called on splitproxy.
	Profiles bool
}

func (l Launcher) Start(ctx context.Context, s Subject, backend netip.AddrPort, work Work) (*Process, error) {
	if s.Kind == Direct {
		return &Process{Target: load.Target{Main: backend, Web: backend, TLS: work.TLS}}, nil
	}
	at, err := l.newSite(backend, work)
	if err != nil {
		return nil, err
	}
	if !s.Kind.IsOurs() && s.Kind != Nginx {
		at.Web = at.Main
	}
	c := command{name: s.Name, cores: l.ProxyCores, site: at, args: []string{s.program}}
	switch {
	case s.Kind == TCPCopy:
		c.args = append(c.args, string(TCPCopy), at.Main.String(), backend.String(), string(work.Traffic))
	case s.Kind.IsOurs():
		c.env = l.settings(s.Kind, at)
	default:
		c.config = peers[s.Kind].config
		c.args = slices.Concat(c.args, peers[s.Kind].args, []string{c.config})
	}
	c.env = slices.Concat(c.env, s.env)
	return c.start(ctx, l.Dir)
}

// settings leave all that they can at splitproxy's defaults.
func (l Launcher) settings(kind Kind, at site) []string {
	env := []string{
		"BACKEND=http" + at.S() + "://" + at.Backend.String(),
		"LISTEN=" + at.Main.String(), "WEB_LISTEN=" + at.Web.String(), "ADMIN_LISTEN=" + at.admin.String(),
	}
	if kind == MessageMode {
		env = append(env, "GRPC_MODE=message")
	}
	if at.TLS {
		env = append(env, "TLS_CERT_FILE="+at.Certificate, "TLS_KEY_FILE="+at.Certificate, "BACKEND_SKIP_VERIFY=true")
	}
	if l.Profiles {
		env = append(env, "PPROF=true")
	}
	for i := range env {
		env[i] = "SPLITPROXY_" + env[i]
	}
	return env
}

// Instrument runs this program again, as the backend or the neighbour of the given name.
func (l Launcher) Instrument(ctx context.Context, name string, work Work) (*Process, error) {
	self, selfErr := os.Executable()
	at, err := l.newSite(netip.AddrPort{}, work)
	if err := errors.Join(selfErr, err); err != nil {
		return nil, err
	}
	at.Web = at.Main
	crowded := l.LoadCores != ""
	c := command{name: name, cores: l.BackendCores, site: at, args: []string{self, name, at.Main.String(), strconv.FormatBool(crowded)}}
	if work.TLS {
		c.args = append(c.args, at.Certificate)
	}
	if name == Neighbour && crowded {
		c.cores, c.args = l.LoadCores, append([]string{"chrt", "--idle", "0"}, c.args...)
	}
	return c.start(ctx, l.Dir)
}

// Ingress runs nginx in front of sidecar. Its own clients speak plaintext.
func (l Launcher) Ingress(ctx context.Context, nginx Subject, sidecar load.Target, route Route) (*Process, error) {
	at, err := l.newSite(sidecar.Main, Work{TLS: sidecar.TLS})
	if err != nil {
		return nil, err
	}
	at.WebBackend, at.Route = sidecar.Web, route
	c := command{name: "ingress", cores: l.LoadCores, site: at, config: "ingress.conf"}
	c.args = slices.Concat([]string{nginx.program}, peers[Nginx].args, []string{c.config})
	p, err := c.start(ctx, l.Dir)
	if err == nil {
		p.Target.TLS = false
	}
	return p, err
}

func (l Launcher) newSite(backend netip.AddrPort, work Work) (site, error) {
	// Go restores the low soft limit in a child, unless the limit is set by hand.
	var files syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files); err != nil {
		return site{}, fmt.Errorf("limit on open files: %w", err)
	}
	files.Cur = min(files.Max, 20_000)
	if err := syscall.Setrlimit(syscall.RLIMIT_NOFILE, &files); err != nil {
		return site{}, fmt.Errorf("limit on open files: %w", err)
	}
	at := site{Backend: backend, Work: work, Certificate: filepath.Join(l.Dir, "ecdsa.pem"), User: os.Geteuid(), Files: int(files.Cur)}
	if work.RSA {
		at.Certificate = filepath.Join(l.Dir, "rsa.pem")
	}
	if err := writeCertificate(at.Certificate, work.RSA); err != nil {
		return site{}, err
	}
	for _, address := range []*netip.AddrPort{&at.Main, &at.Web, &at.admin} {
		var err error
		if *address, err = reservePort(cmp.Or(l.Host, netip.AddrFrom4([4]byte{127, 0, 0, 1}))); err != nil {
			return site{}, err
		}
	}
	return at, nil
}

// reservePort leaves a port in TIME_WAIT. For a minute, Linux then gives it only
// to a listener that asks for it by number.
func reservePort(host netip.Addr) (netip.AddrPort, error) {
	listener, err := net.Listen("tcp", host.String()+":0")
	if err != nil {
		return netip.AddrPort{}, err
	}
	defer func() { _ = listener.Close() }()
	client, err := net.Dial("tcp", listener.Addr().String())
	if err != nil {
		return netip.AddrPort{}, err
	}
	defer func() { _ = client.Close() }()
	server, err := listener.Accept()
	if err != nil {
		return netip.AddrPort{}, err
	}
	return listener.Addr().(*net.TCPAddr).AddrPort(), server.Close() // the end that closes first keeps its port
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
