package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"go.uber.org/zap"

	"github.com/splitproxy/splitproxy/internal/admin"
	"github.com/splitproxy/splitproxy/internal/settings"
	"github.com/splitproxy/splitproxy/proxy"
)

// sidecar is the proxy with its ports and its admin server.
type sidecar struct {
	settings settings.Settings
	log      *zap.Logger
	proxy    *proxy.Proxy
	admin    *http.Server
	draining atomic.Bool
	failed   chan error

	mainPort, webPort, adminPort net.Listener // nil if off
}

func runProxy(ctx context.Context) error {
	tuneRuntime()
	s, err := startSidecar(settings.Defaults())
	if err != nil {
		return err
	}
	return s.serveUntil(ctx)
}

// startSidecar overrides base from the environment, and starts serving. All that
// it starts, a failure included, ends with the process.
func startSidecar(base settings.Settings) (started *sidecar, err error) {
	s := &sidecar{settings: base, failed: make(chan error, 2)}
	err = s.settings.Read(os.Environ())
	s.log = newLogger(s.settings.LogLevel, s.settings.LogFormat)
	defer func() {
		if started == nil {
			_ = s.log.Sync()
		}
	}()
	for _, stray := range settings.Strays(os.Environ()) {
		s.log.Warn("unknown setting, ignored", zap.String("name", stray.Name), zap.String("nearest", stray.Nearest))
	}
	if err != nil {
		return nil, usageError{err}
	}
	for _, warning := range s.settings.Warnings() {
		s.log.Warn(warning)
	}

	if !s.settings.Pprof { // nobody could read the samples, which cost up to 1% of the CPU
		runtime.MemProfileRate = 0
	}
	metrics := prometheus.NewRegistry()
	metrics.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	if s.proxy, err = s.newProxy(metrics); err != nil {
		return nil, err
	}
	s.admin = admin.NewServer(s.proxy.Live, s.ready, metrics, bool(s.settings.Pprof))
	s.admin.ErrorLog = zap.NewStdLog(s.log)

	if err := errors.Join(
		listen(&s.mainPort, "SPLITPROXY_LISTEN", s.settings.Listen),
		listen(&s.webPort, "SPLITPROXY_WEB_LISTEN", s.settings.WebListen),
		listen(&s.adminPort, "SPLITPROXY_ADMIN_LISTEN", s.settings.AdminListen),
	); err != nil {
		return nil, err
	}
	go func() { s.failed <- s.proxy.Serve(s.mainPort, s.webPort) }()
	if s.adminPort != nil {
		if s.settings.ProxyProtocol.Allowed() {
			s.adminPort = admin.SkipProxyHeaders(s.adminPort)
		}
		go func() { s.failed <- s.admin.Serve(s.adminPort) }()
	}
	s.log.Info("listening",
		zap.String("main", addressOf(s.mainPort)), zap.String("web", addressOf(s.webPort)), zap.String("admin", addressOf(s.adminPort)),
		zap.String("backend", string(s.settings.Backend)), zap.String("grpc_mode", string(s.settings.GRPCMode)),
		zap.String("version", buildVersion()))
	go func() { _ = s.proxy.Ready(context.Background()) }() // starts the probes
	return s, nil
}

func (s *sidecar) newProxy(metrics prometheus.Registerer) (*proxy.Proxy, error) {
	config := s.settings.ProxyConfig()
	config.Logger, config.Metrics = s.log, metrics
	s.followContainer(&config)
	if err := errors.Join(s.followClientTLS(&config), s.followBackendTLS(&config)); err != nil {
		return nil, err
	}
	return proxy.New(config)
}

func listen(listener *net.Listener, name string, address settings.Listen) (err error) {
	if address == settings.Off {
		return nil
	}
	// Go listens with Multipath TCP by default, which no ingress speaks and
	// which makes each accept dearer.
	var config net.ListenConfig
	config.SetMultipathTCP(false)
	if *listener, err = config.Listen(context.Background(), "tcp", string(address)); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}

func addressOf(listener net.Listener) string {
	if listener == nil {
		return string(settings.Off)
	}
	return listener.Addr().String()
}

func (s *sidecar) ready(ctx context.Context) error {
	if s.draining.Load() {
		return errors.New("draining: the proxy has been told to stop")
	}
	return s.proxy.Ready(ctx)
}

// serveUntil serves until ctx ends, and then drains. The admin port stays open
// to the end, so that the drain can be watched.
func (s *sidecar) serveUntil(ctx context.Context) error {
	defer func() { _ = s.log.Sync() }()
	select {
	case err := <-s.failed:
		return err
	case <-ctx.Done():
	}
	delay, timeout := time.Duration(s.settings.DrainDelay), time.Duration(s.settings.DrainTimeout)
	s.draining.Store(true)
	s.log.Info("draining", zap.Duration("delay", delay), zap.Duration("timeout", timeout))
	time.Sleep(delay) // the ingress has yet to learn that this pod is going

	deadline, cancel := context.WithTimeout(context.WithoutCancel(ctx), timeout)
	defer cancel()
	if s.proxy.Shutdown(deadline) != nil {
		s.log.Warn("ended the requests that were still open after the drain timeout")
	}
	s.log.Info("stopped")
	return s.admin.Close()
}
