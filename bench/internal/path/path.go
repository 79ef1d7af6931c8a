// Package path joins two new network namespaces by a link with a long round trip.
// It delays IP packets, so TCP at both ends sees the delay, as it would not
// through a relay. Neither namespace has a route to anywhere else.
package path

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	device        = "far0"
	mtu           = 9000
	queueLength   = 1 << 14 // packets: more than any window, so that none is lost
	ownNamespace  = "/proc/thread-self/ns/net"
	clientAddress = "192.0.2.2"
)

var PodAddress = netip.MustParseAddr("192.0.2.1")

type Path struct{ Pod, Client End }

// End is a network namespace. The zero End is the benchmark's own.
type End struct{ namespace, tun *os.File }

// New needs root, /dev/net/tun and the program ip.
func New(roundTrip time.Duration) (*Path, error) {
	p := new(Path)
	if err := errors.Join(p.Pod.create(PodAddress.String()), p.Client.create(clientAddress)); err != nil {
		p.Close()
		return nil, err
	}
	go delay(p.Pod.tun, p.Client.tun, roundTrip/2)
	go delay(p.Client.tun, p.Pod.tun, roundTrip/2)
	return p, nil
}

// Close removes the link. Each namespace ends with its last process.
func (p *Path) Close() {
	for _, file := range []*os.File{p.Pod.tun, p.Client.tun, p.Pod.namespace, p.Client.namespace} {
		_ = file.Close()
	}
}

// Do calls f, whose new sockets and processes belong to the namespace.
func (e End) Do(f func() error) error {
	if e.namespace == nil {
		return f()
	}
	return visit(func() error { return unix.Setns(int(e.namespace.Fd()), unix.CLONE_NEWNET) }, f)
}

// visit brings its thread home afterwards, because the thread's end would kill
// the processes that it started.
func visit(enter, f func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	home, err := os.Open(ownNamespace)
	if err != nil {
		return err
	}
	defer func() { _ = home.Close() }()
	if err := enter(); err != nil {
		return fmt.Errorf("a network namespace needs root: %w", err)
	}
	err = f()
	if err := unix.Setns(int(home.Fd()), unix.CLONE_NEWNET); err != nil {
		panic(err) // any goroutine could now find itself in the wrong namespace
	}
	return err
}

func (e *End) create(address string) error {
	return visit(func() error { return unix.Unshare(unix.CLONE_NEWNET) }, func() (err error) {
		if e.namespace, err = os.Open(ownNamespace); err != nil {
			return err
		}
		if e.tun, err = openTun(); err != nil {
			return fmt.Errorf("/dev/net/tun: %w", err)
		}
		ip := exec.Command("ip", "-batch", "-")
		ip.Stdin = strings.NewReader(fmt.Sprintf("link set lo up\naddress add %s/30 dev %s\nlink set %[2]s mtu %d txqueuelen %d up\n",
			address, device, mtu, queueLength))
		if output, err := ip.CombinedOutput(); err != nil {
			return fmt.Errorf("ip (package iproute2): %w: %s", err, output)
		}
		return nil
	})
}

func openTun() (*os.File, error) {
	request, err := unix.NewIfreq(device)
	if err != nil {
		return nil, err
	}
	request.SetUint16(unix.IFF_TUN | unix.IFF_NO_PI)
	fd, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	err = unix.IoctlIfreq(fd, unix.TUNSETIFF, request)
	return os.NewFile(uintptr(fd), device), err
}

func delay(from, to *os.File, by time.Duration) {
	type packet struct {
		due  time.Time
		data []byte
	}
	queue := make(chan packet, queueLength)
	defer close(queue)
	go func() {
		for p := range queue {
			time.Sleep(time.Until(p.due))
			_, _ = to.Write(p.data) // TCP makes up for a loss
		}
	}()
	for buffer := make([]byte, mtu); ; {
		n, err := from.Read(buffer)
		if err != nil {
			return
		}
		queue <- packet{time.Now().Add(by), slices.Clone(buffer[:n])}
	}
}
