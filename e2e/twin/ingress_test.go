package twin

import (
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/splitproxy/splitproxy/e2e/internal/harness"
	"github.com/splitproxy/splitproxy/internal/testkit"
)

// ingress fills in testdata/ingress.conf.
type ingress struct {
	// Endpoints are the sets of addresses that it will follow, in order.
	Endpoints [][]string
	TLS       bool
	// SharedPool crosses protocols, which a bare server cannot survive.
	SharedPool       bool
	PassesConnection bool
	ReadTimeout      string

	// startIngress sets these.
	Dir, Web, GRPC string
	w              *world
}

// before returns an ingress for these pods. It has the pools that suit the world:
// the sidecar in a shared pool must match the bare server in separate ones.
func (w *world) before(pods ...*pod) *ingress {
	return &ingress{w: w, Endpoints: [][]string{addrsOf(pods...)}, TLS: pods[0].config.TLS, SharedPool: w.hasSidecar}
}

func addrsOf(pods ...*pod) (addrs []string) {
	for _, p := range pods {
		addrs = append(addrs, p.addr)
	}
	return addrs
}

func (in *ingress) start() *ingress {
	w := in.w
	w.Helper()
	in.Dir, in.Web, in.GRPC = w.TempDir(), harness.FreeAddr(w.T), harness.FreeAddr(w.T)
	nginx := w.startNginx(in.Dir, harness.Render(w.T, "ingress.conf", in))
	nginx.UntilListening(in.Web)
	nginx.UntilListening(in.GRPC)
	return in
}

// follow moves new requests to one of the sets of endpoints.
func (in *ingress) follow(set int) {
	testkit.Check(in.w, os.WriteFile(filepath.Join(in.Dir, fmt.Sprint("set", set)), nil, 0o600))
}

// log returns what the ingress saw of its first n requests. The lines are sorted,
// because nginx may write one after the next request's.
func (in *ingress) log(n int) (text string) {
	in.w.Helper()
	testkit.Eventually(in.w, "the ingress's log", func() bool {
		data, _ := os.ReadFile(filepath.Join(in.Dir, "access.log"))
		text = string(data)
		return strings.Count(text, "\n") >= n
	})
	return strings.Join(slices.Sorted(strings.Lines(text)), "")
}

// relay passes TCP through to whichever address choose gives for a connection.
// It also returns the bytes that choose has read.
func (w *world) relay(choose func(net.Conn) (addr string, read io.Reader)) (addr string) {
	listener := testkit.Listen(w, "")
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer func() { _ = client.Close() }()
				addr, read := choose(client)
				if pod, err := net.Dial("tcp", addr); err == nil {
					defer func() { _ = pod.Close() }()
					go copyToEnd(pod, io.MultiReader(read, client))
					copyToEnd(client, pod)
				}
			}()
		}
	}()
	return listener.Addr().String()
}

func copyToEnd(to net.Conn, from io.Reader) {
	_, _ = io.Copy(to, from)
	_ = to.(*net.TCPConn).CloseWrite()
}

// service is a Service's address. As with kube-proxy, a new connection goes to
// the present endpoint, and an open one stays where it is.
type service struct {
	addr     string
	endpoint atomic.Pointer[pod]
}

func (w *world) startService(first *pod) *service {
	s := new(service)
	s.endpoint.Store(first)
	s.addr = w.relay(func(net.Conn) (string, io.Reader) { return s.endpoint.Load().addr, strings.NewReader("") })
	return s
}
