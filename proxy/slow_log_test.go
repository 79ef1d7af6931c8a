package proxy_test

import (
	"strings"
	"sync"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"go.uber.org/zap/zaptest/observer"

	"github.com/splitproxy/splitproxy/internal/testkit"
)

// startWithBlockedLog gives the proxy a program's own logger, which takes no line until unblock.
func startWithBlockedLog(t *testing.T, top topology) (r *rig, unblock func()) {
	r = &rig{topology: top, t: t, metrics: prometheus.NewPedanticRegistry(), backend: testkit.StartBackend(t, testkit.BackendOptions{})}
	open := make(chan struct{})
	core, logs := observer.New(zap.InfoLevel)
	r.config.Logger = zap.New(core, zap.Hooks(func(zapcore.Entry) error {
		<-open
		return nil
	}))
	r.logs, r.config.Metrics, r.config.AccessLog = logs, r.metrics, true
	r.config.Backend, r.config.MessageMode = r.backend.URL(), top.message
	r.serve()
	unblock = sync.OnceFunc(func() { close(open) })
	t.Cleanup(unblock)
	return r, unblock
}

func TestABlockedLoggerStopsNoTraffic(t *testing.T) {
	const rounds = 2200
	over(t, bothModes, func(t *testing.T, top topology) {
		r, unblock := startWithBlockedLog(t, top)
		peer := r.peer()
		for range rounds {
			if got := statuses(peer); got != "0 200" {
				t.Fatalf("statuses are %s", got)
			}
		}
		r.backend.Kill()
		r.waitMetric(0, "pool_connections")
		wantEqual(t, "statuses", statuses(peer), "14 503")
		r.waitMetric(0, "open_streams")
		dropped := r.metric("log_lines_dropped_total")
		wantEqual(t, "lines were dropped", dropped > 0, true)

		unblock()
		testkit.Eventually(t, "the gap to be marked", func() bool { return r.logs.FilterMessage("log lines were dropped").Len() == 1 })
		wantEqual(t, "access lines, written or counted", r.logs.FilterMessage("request").Len()+dropped, 2*rounds+2)
		wantText(t, strings.Join(r.logLines("unreachable"), "\n"), r.backend.Addr)
	})
}

func TestShutdownFlushesTheLogWithinALimit(t *testing.T) {
	t.Parallel()
	for _, recovers := range []bool{true, false} {
		r, unblock := startWithBlockedLog(t, frameMode)
		peer := r.peer()
		for range 20 {
			statuses(peer)
		}
		_ = peer.Conn.Close()
		r.waitMetric(0, "open_connections")
		stopped, want := make(chan int), 1 // the observer has the line that its hook holds
		go func() {
			_ = r.proxy.Shutdown(testkit.Context(t))
			stopped <- r.logs.Len()
		}()
		if recovers {
			r.waitMetric(0, "pool_connections")
			unblock()
			want = 40
		}
		wantEqual(t, "lines when Shutdown returns", testkit.Receive(t, "Shutdown", stopped), want)
	}
}
