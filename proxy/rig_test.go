package proxy_test

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/goleak"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/splitproxy/splitproxy/internal/logqueue"
	"github.com/splitproxy/splitproxy/internal/testkit"
	"github.com/splitproxy/splitproxy/proxy"
)

func TestMain(m *testing.M) {
	goleak.VerifyTestMain(m)
}

// topology is one way to stand the proxy between a client and a backend.
type topology struct {
	name                                    string
	message, clientTLS, backendTLS, chained bool
}

var (
	frameMode   = topology{name: "frame"}
	messageMode = topology{name: "message", message: true}
	clientTLS   = topology{name: "client-tls", clientTLS: true}
	backendTLS  = topology{name: "backend-tls", backendTLS: true}
	chained     = topology{name: "chained", chained: true}

	topologies = []topology{frameMode, messageMode, clientTLS, backendTLS, chained}
	bothModes  = []topology{frameMode, messageMode}
)

// over runs test in parallel, once for each topology.
func over(t *testing.T, list []topology, test func(*testing.T, topology)) {
	t.Parallel()
	for _, top := range list {
		t.Run(top.name, func(t *testing.T) {
			t.Parallel()
			test(t, top)
		})
	}
}

// rig is a running proxy and its backend. In a chain, its proxy, addresses,
// metrics and log are those of the proxy nearest the client.
type rig struct {
	topology
	t testing.TB

	// An option to start may change these two.
	config         proxy.Config
	backendOptions testkit.BackendOptions

	ca        *testkit.CA
	serverTLS *tls.Config
	backend   *testkit.Backend
	scripted  net.Listener
	proxy     *proxy.Proxy
	listeners []net.Listener
	main, web string
	metrics   *prometheus.Registry
	logs      *observer.ObservedLogs
}

func (top topology) start(t testing.TB, options ...func(*rig)) *rig {
	t.Helper()
	r := &rig{topology: top, t: t, ca: testkit.NewCA(t), metrics: prometheus.NewPedanticRegistry()}
	cert := r.ca.Issue(t)
	r.serverTLS = &tls.Config{Certificates: []tls.Certificate{cert}}
	r.config.GetCertificate = func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return &cert, nil }
	r.config.MessageMode = top.message
	if top.backendTLS {
		r.backendOptions.TLS = r.serverTLS
		r.config.BackendTLS = &tls.Config{RootCAs: r.ca.Pool}
	}
	for _, option := range options {
		option(r)
	}

	r.backend = testkit.StartBackend(t, r.backendOptions)
	if r.config.Backend == "" {
		r.config.Backend = r.backend.URL()
	}
	if top.chained {
		r.serve()
		r.config.GRPCBackend, r.config.Backend = r.main, r.web
	}
	core, logs := observer.New(zap.InfoLevel)
	r.logs, r.config.Metrics = logs, r.metrics
	r.config.Logger, _ = logqueue.Wrap(zap.New(core)) // as the command does, so that logged can flush it
	t.Cleanup(r.checkNothingHeld)                     // runs after the Shutdown that serve adds
	r.serve()
	return r
}

func (r *rig) serve() {
	t := r.t
	t.Helper()
	p, err := proxy.New(r.config)
	testkit.Check(t, err)
	mainListener, webListener := listen(t), listen(t)
	served := make(chan error, 1)
	go func() { served <- p.Serve(mainListener, webListener) }()
	t.Cleanup(func() {
		now, cancel := context.WithCancel(context.Background())
		cancel()
		_ = p.Shutdown(now)
		testkit.Check(t, testkit.Receive(t, "Serve to return", served))
	})
	r.proxy, r.listeners = p, []net.Listener{mainListener, webListener}
	r.main, r.web = mainListener.Addr().String(), webListener.Addr().String()
}

func listen(t testing.TB) net.Listener {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testkit.Check(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	return listener
}

// logged returns every entry so far, those that were still queued included.
func (r *rig) logged() []observer.LoggedEntry {
	testkit.Eventually(r.t, "the log's queue to empty", func() bool { return r.config.Logger.Sync() == nil })
	return r.logs.All()
}

// checkNothingHeld makes every test a test for leaks in the proxy's accounts.
func (r *rig) checkNothingHeld() {
	if r.t.Failed() {
		for _, entry := range r.logs.All() {
			r.t.Log(entry.Level, entry.Message, entry.ContextMap())
		}
		return
	}
	for _, gauge := range []string{"open_streams", "open_connections", "pool_connections", "buffered_bytes"} {
		r.waitMetric(0, gauge)
	}
}

// scriptedBackend is an option that leaves gRPC to rig.backendPeer.
func scriptedBackend(r *rig) {
	r.scripted = listen(r.t)
	r.config.GRPCBackend = r.scripted.Addr().String()
	if r.backendTLS {
		config := r.serverTLS.Clone()
		config.NextProtos = []string{"h2"}
		r.scripted = tls.NewListener(r.scripted, config)
		r.config.GRPCBackend = "https://" + r.config.GRPCBackend
	}
}

// streamingBackend is an option that sends gRPC to handler, which sees bytes
// where grpc-go would wait for whole messages.
func streamingBackend(handler http.HandlerFunc) func(*rig) {
	return func(r *rig) {
		server := httptest.NewUnstartedServer(handler)
		r.t.Cleanup(server.Close)
		if r.backendTLS {
			server.TLS, server.EnableHTTP2 = r.serverTLS, true
			server.StartTLS()
		} else {
			server.Config.Protocols = onlyHTTP2()
			server.Start()
		}
		r.config.GRPCBackend = server.URL
	}
}

// metric sums the series of splitproxy_<name> that have all the labels, each
// given as name=value. A histogram counts its samples.
func (r *rig) metric(name string, labels ...string) (sum int) {
	r.t.Helper()
	families, err := r.metrics.Gather()
	testkit.Check(r.t, err)
	for _, family := range families {
		if family.GetName() != "splitproxy_"+name {
			continue
		}
		for _, series := range family.GetMetric() {
			matched := 0
			for _, label := range series.GetLabel() {
				if slices.Contains(labels, label.GetName()+"="+label.GetValue()) {
					matched++
				}
			}
			if matched == len(labels) {
				sum += int(series.GetCounter().GetValue()+series.GetGauge().GetValue()) + int(series.GetHistogram().GetSampleCount())
			}
		}
	}
	return sum
}

// waitMetric waits, because a reply may arrive before it has been counted.
func (r *rig) waitMetric(want int, name string, labels ...string) {
	r.t.Helper()
	var got int
	defer func() {
		if got != want {
			r.t.Logf("%s%q is %d, want %d", name, labels, got, want)
		}
	}()
	testkit.Eventually(r.t, name, func() bool {
		got = r.metric(name, labels...)
		return got == want
	})
}

// waitOpen waits until n of the backend's handlers are running.
func (r *rig) waitOpen(n int) {
	r.t.Helper()
	testkit.Eventually(r.t, "the backend's handlers to start or end", func() bool { return r.backend.Counts().Open == n })
}
