package limits_test

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/splitproxy/splitproxy/internal/testkit"
	"github.com/splitproxy/splitproxy/internal/testkit/rig"
)

func needsLinux(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux's socket buffers are measured")
	}
}

// inKernel returns what the proxy's sockets have queued, by the kernel's own account.
func inKernel(t *testing.T, r *rig.Rig) (bytes int) {
	hex := func(addr string) string {
		_, port, _ := net.SplitHostPort(addr)
		number, _ := strconv.Atoi(port)
		return fmt.Sprintf("0100007F:%04X", number)
	}
	table, err := os.ReadFile("/proc/net/tcp")
	testkit.Check(t, err)
	seen := map[string]bool{} // while other sockets come and go, the table repeats some
	for line := range strings.Lines(string(table)) {
		if f := strings.Fields(line); (f[1] == hex(r.Web) || f[2] == hex(r.Backend.Addr)) && !seen[f[1]+f[2]] {
			seen[f[1]+f[2]] = true
			var sending, receiving int
			_, _ = fmt.Sscanf(f[4], "%x:%x", &sending, &receiving)
			bytes += sending + receiving
		}
	}
	return bytes
}

// askSS returns one figure for each connection with the port of addr at that end.
func askSS(t *testing.T, end, addr, label string) (figures []int) {
	_, port, _ := net.SplitHostPort(addr)
	sockets, err := exec.Command(testkit.Program(t, "ss", "iproute2"), "-Htmi", "state", "established", end, "=", port).Output()
	testkit.Check(t, err)
	for _, match := range regexp.MustCompile(`\b`+label+`(\d+)`).FindAllSubmatch(sockets, -1) {
		figure, _ := strconv.Atoi(string(match[1]))
		figures = append(figures, figure)
	}
	return figures
}

// pour writes until the other side is gone.
func pour(w io.Writer, sent *atomic.Int64) {
	for chunk := make([]byte, 32*rig.KiB); ; sent.Add(int64(len(chunk))) {
		if _, err := w.Write(chunk); err != nil {
			return
		}
	}
}

// Each transfer runs at full speed first, which is when the kernel grows its buffers.
func TestWhatTheKernelHoldsForAStalledTransferIsSmallAndCharged(t *testing.T) {
	needsLinux(t)
	const transfers, atFullSpeed, socketCost = 4, 4 * rig.MiB, 4 * rig.KiB
	rig.Over(t, []rig.Topology{rig.FrameMode, rig.ClientTLS, rig.BackendTLS}, func(t *testing.T, top rig.Topology) {
		for name, test := range map[string]struct {
			limit int
			begin func(*testing.T, *rig.Rig, *atomic.Int64)
		}{
			"download": {256 * rig.KiB, func(t *testing.T, r *rig.Rig, sent *atomic.Int64) {
				r.Backend.HandleWeb("/large", func(w http.ResponseWriter, _ *http.Request) { pour(w, sent) })
				_, err := io.CopyN(io.Discard, r.Wire(r.Web).Send(rig.RawGet("/large")), atFullSpeed)
				testkit.Check(t, err)
			}},
			"upload": {384 * rig.KiB, func(t *testing.T, r *rig.Rig, sent *atomic.Int64) {
				r.Backend.HandleWeb("/deaf", func(_ http.ResponseWriter, request *http.Request) {
					_, _ = io.CopyN(io.Discard, request.Body, atFullSpeed)
					<-t.Context().Done()
				})
				go pour(r.Wire(r.Web).Send("POST /deaf HTTP/1.1\r\nHost: a\r\nContent-Length: 1000000000\r\n\r\n"), sent)
			}},
		} {
			t.Run(name, func(t *testing.T) {
				r, sent := top.Start(t), new(atomic.Int64)
				for range transfers {
					test.begin(t, r, sent)
				}
				testkit.Eventually(t, "the transfers to get going", func() bool { return sent.Load() > transfers*atFullSpeed })
				rig.Settled(t, sent.Load)
				testkit.Eventually(t, "the kernel's bytes to be charged", func() bool { return r.Metric("socket_memory_bytes") >= inKernel(t, r) })
				// The three figures are read in turn, so they add up only while nothing moves.
				held := rig.Settled(t, func() int64 {
					// A receive buffer is charged in full, whatever is in it.
					inHeap := r.Metric("buffered_bytes") - r.Metric("socket_memory_bytes") + 2*transfers*socketCost
					return int64(inKernel(t, r) + inHeap)
				})
				rig.WantAtMost(t, "bytes held for each", held/transfers, test.limit)
			})
		}
	})
}

// What arrives before the proxy has read or charged it is bounded by these sizes alone.
func TestReceiveBuffersGrowOnlyWithinTheBudget(t *testing.T) {
	needsLinux(t)
	t.Parallel()
	const uploads, budget, small = 20, rig.MiB, 16 * rig.KiB
	r := rig.FrameMode.Start(t, withBudget(budget))
	r.Backend.HandleWeb("/upload", func(_ http.ResponseWriter, request *http.Request) { _, _ = io.Copy(io.Discard, request.Body) })
	for range uploads {
		request := fmt.Sprintf("POST /upload HTTP/1.1\r\nHost: a\r\nContent-Length: %d\r\n\r\n%s", rig.MiB, rig.Padding(rig.MiB))
		rig.WantEqual(t, "status", rig.Exchange(t, r.Dial(r.Web), request).StatusCode, http.StatusOK)
	}
	sizes, total := askSS(t, "sport", r.Web, "rb"), 0
	for _, size := range sizes {
		total += size
	}
	rig.WantEqual(t, "sockets", len(sizes), uploads)
	rig.WantAtMost(t, "their receive buffers", total, budget+uploads*2*small)
	rig.WantAtMost(t, "half the budget, against them", budget/2, total-uploads*small)
}

// A server's kernel sizes its send buffer, which the server's cgroup counts, in segments.
func TestOnlyALargeUploadHasLoopbacksSegments(t *testing.T) {
	needsLinux(t)
	t.Parallel()
	for length, wantSmall := range map[int]bool{rig.MiB: true, 16 * rig.MiB: false} {
		server := rig.Listen(t)
		r := rig.FrameMode.Start(t, func(r *rig.Rig) { r.Config.Backend = server.Addr().String() })
		r.Wire(r.Web).Send(fmt.Sprintf("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: %d\r\n\r\n", length))
		conn, err := server.Accept()
		testkit.Check(t, err)
		t.Cleanup(func() { _ = conn.Close() })
		offered := askSS(t, "dport", server.Addr().String(), "advmss:")
		rig.WantEqual(t, fmt.Sprint("segments of ", offered, " are small"), slices.Max(offered) <= 15_000, wantSmall)
	}
}

func TestIdleTLSConnectionGivesBackItsRecordBuffers(t *testing.T) {
	rig.Alone(t, []rig.Topology{rig.ClientTLS}, func(t *testing.T, top rig.Topology) {
		const connections = 30
		r, body := top.Start(t), rig.Padding(200_000)
		r.Backend.HandleWeb("/upload", func(_ http.ResponseWriter, request *http.Request) { _, _ = io.Copy(io.Discard, request.Body) })
		upload := func() {
			request := fmt.Sprintf("POST /upload HTTP/1.1\r\nHost: a\r\nContent-Length: %d\r\n\r\n%s", len(body), body)
			rig.WantEqual(t, "status", rig.Exchange(t, r.Dial(r.Web), request).StatusCode, http.StatusOK)
		}
		upload()
		before := rig.LiveHeap()
		for range connections {
			upload()
		}
		r.WaitMetric(0, "buffered_bytes")
		rig.WantAtMost(t, "heap for each, the client's end included", (rig.LiveHeap()-before)/connections, 24*rig.KiB)
	})
}
