// Command bench measures splitproxy beside other proxies, on Linux.
// docs/performance.md gives the method.
package main

import (
	"context"
	"crypto/tls"
	"errors"
	"flag"
	"fmt"
	"net/netip"
	"os"
	"os/signal"
	"runtime/debug"
	"slices"
	"syscall"

	"github.com/splitproxy/splitproxy/bench/internal/backend"
	"github.com/splitproxy/splitproxy/bench/internal/load"
	"github.com/splitproxy/splitproxy/bench/internal/loop"
	"github.com/splitproxy/splitproxy/bench/internal/service"
	"github.com/splitproxy/splitproxy/bench/internal/subject"
)

const (
	lightBackend  = "light"
	grpcGoBackend = "grpc-go"
	plainBackend  = "net/http"
)

func main() {
	// The instruments keep small heaps, so this makes their collections rare and short.
	debug.SetGCPercent(800)
	serveIfChild()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	o, err := parseOptions(os.Args[1:])
	if err == nil {
		err = run(ctx, o, os.Stdout)
	}
	if err != nil && !errors.Is(err, flag.ErrHelp) {
		fail(err)
	}
}

// serveIfChild does not return if the benchmark started this process as a
// backend, a neighbour or the TCP copy.
func serveIfChild() {
	if len(os.Args) < 4 {
		return
	}
	address := func(i int) netip.AddrPort { return netip.MustParseAddrPort(os.Args[i]) }
	switch os.Args[1] {
	case subject.Neighbour:
		fail(load.ServeNeighbour(address(2)))
	case plainBackend:
		fail(backend.Plain(address(2)))
	case lightBackend:
		fail(backend.Light(address(2), backendTLS(os.Args[4:])))
	case grpcGoBackend:
		fail(backend.GRPCGo(address(2), backendTLS(os.Args[4:]), os.Args[3] == "true"))
	case string(subject.TCPCopy):
		if slices.Contains(os.Args, string(subject.OneShot)) {
			fail(loop.CopyOnce(address(2), address(3)))
		}
		fail(loop.Copy(address(2), address(3)))
	}
}

func backendTLS(args []string) *tls.Config {
	if len(args) == 0 {
		return nil
	}
	certificate, err := tls.LoadX509KeyPair(args[0], args[0])
	if err != nil {
		fail(err)
	}
	config := service.TLS("h2", "http/1.1")
	config.Certificates = []tls.Certificate{certificate}
	return config
}

func fail(err error) {
	fmt.Fprintln(os.Stderr, "bench:", err)
	os.Exit(1)
}
