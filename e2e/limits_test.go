package e2e

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/splitproxy/splitproxy/internal/defaults"
	"github.com/splitproxy/splitproxy/internal/testkit"
)

const (
	// memoryLimit is what the kustomize component gives the container.
	memoryLimit = 512 << 20
	// refusalTime tells a refusal from a wait for room, which would never end.
	refusalTime = 5 * time.Second
)

// TestFullLimitsFitTheMemoryLimit fills every limit at once, over TLS, where a
// connection costs most. At full size the limits are the binary's defaults.
func TestFullLimitsFitTheMemoryLimit(t *testing.T) {
	needsProcFS(t)
	// One mode at a time, or this process would run out of descriptors.
	for mode, limits := range map[string]struct{ connections, calls int }{
		"frame":   {defaults.MaxConnections, defaults.MaxCalls},
		"message": {4000, 2000},
	} {
		t.Run(mode, func(t *testing.T) {
			connections, calls, webRequests := scaled(limits.connections), scaled(limits.calls), scaled(defaults.MaxWebRequests)
			settings := []string{"GRPC_MODE=" + mode, "HEADER_TIMEOUT=1m"}
			if !testkit.Full() {
				settings = append(settings, fmt.Sprint("MAX_CONNECTIONS=", connections), fmt.Sprint("MAX_CALLS=", calls),
					fmt.Sprint("MAX_WEB_REQUESTS=", webRequests), fmt.Sprint("BUFFER_BUDGET=", scaled(defaults.BufferBudget)),
					fmt.Sprint("MESSAGE_BUDGET=", scaled(defaults.MessageBudget)), "MAX_MESSAGE_SIZE=1MiB")
			}
			backend := startBackend(t)
			proxy := startSidecar(t, backend.URL(), settings...)

			for range webRequests {
				if response, err := request(dialTLS(t, proxy.Web, "http/1.1"), testkit.WatchPath); err != nil || response.StatusCode != http.StatusOK {
					t.Fatalf("a web request within the limit: %v, %v", response, err)
				}
			}
			peers := make([]*testkit.Peer, connections-webRequests)
			for i := range peers {
				peers[i] = testkit.ClientPeer(t, dialTLS(t, proxy.Main, "h2"))
			}
			streams := make([]*testkit.Stream, calls)
			for i := range streams {
				streams[i] = awake(peers[i%len(peers)]).Open(testkit.CallFields(testkit.WatchMethod), false).WaitHeaders()
			}
			if open := backend.Counts().Open; open != calls+webRequests {
				t.Fatalf("%d calls and requests are open, want %d", open, calls+webRequests)
			}

			refused(t, "SPLITPROXY_MAX_CALLS", func() string {
				return awake(peers[0]).Do(testkit.CallFields(testkit.EchoMethod), nil).Final().Get("grpc-message")
			})
			refused(t, "SPLITPROXY_MAX_WEB_REQUESTS", func() string {
				return string(awake(peers[0]).Do(testkit.WebFields("GET", "/"), nil).Body)
			})
			refused(t, "SPLITPROXY_MAX_CONNECTIONS", func() string { return replyToNewConnection(t, proxy.Web) })
			for _, peer := range peers {
				_ = peer.Conn.SetDeadline(time.Time{})
			}
			if mode == "message" {
				streams = fillMessages(proxy, streams)
			}
			fillBuffers(proxy, peers, streams)

			wantPeakUnder(t, proxy, memoryLimit)

			for _, peer := range peers {
				_ = peer.Conn.Close()
			}
			proxy.Until("room to be freed", func() bool { return backend.Counts().Open == webRequests })
			testkit.Check(t, newClient(t, proxy.Web, proxy.Main).unary(testkit.Context(t), 1))
		})
	}
}

// Each of these messages is 16 KiB on the wire and 16 MiB in the proxy.
func TestCompressedMessagesAreNotAllInflatedAtOnce(t *testing.T) {
	needsProcFS(t)
	t.Parallel()
	var compressed bytes.Buffer
	writer := gzip.NewWriter(&compressed)
	_, _ = writer.Write(make([]byte, defaults.MaxMessageSize))
	testkit.Check(t, writer.Close())
	message := testkit.Message(compressed.Bytes())
	message[0] = 1

	proxy := startSidecar(t, startBackend(t).URL(), "GRPC_MODE=message")
	peer := testkit.ClientPeer(t, dialTLS(t, proxy.Main, "h2"))
	peer.Sync()
	calls := make([]*testkit.Stream, 60)
	for i := range calls {
		calls[i] = peer.Open(testkit.CallFields("/test/Unknown", "grpc-encoding", "gzip"), false).Send(message, true)
	}
	for _, call := range calls {
		call.Wait()
	}
	// The budget, the message being inflated, and the garbage of both.
	wantPeakUnder(t, proxy, 6*defaults.MessageBudget)
}

// awake renews a deadline that may have passed while the other peers had their turn.
func awake(peer *testkit.Peer) *testkit.Peer {
	_ = peer.Conn.SetDeadline(time.Now().Add(testkit.Patience))
	return peer
}

func dialTLS(t *testing.T, addr, protocol string) net.Conn {
	t.Helper()
	conn, err := tls.Dial("tcp", addr, &tls.Config{InsecureSkipVerify: true, NextProtos: []string{protocol}})
	testkit.Check(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func request(conn net.Conn, path string) (*http.Response, error) {
	_ = conn.SetDeadline(time.Now().Add(testkit.Patience))
	_, _ = fmt.Fprintf(conn, "GET %s HTTP/1.1\r\nHost: app.test\r\n\r\n", path)
	return http.ReadResponse(bufio.NewReader(conn), nil)
}

func replyToNewConnection(t *testing.T, addr string) string {
	conn, err := net.Dial("tcp", addr)
	testkit.Check(t, err)
	defer func() { _ = conn.Close() }()
	response, err := request(conn, "/")
	if err != nil {
		return err.Error()
	}
	body, _ := io.ReadAll(response.Body)
	return string(body)
}

func refused(t *testing.T, limit string, try func() (reply string)) {
	t.Helper()
	began := time.Now()
	if reply := try(); !strings.Contains(reply, limit) || time.Since(began) > refusalTime {
		t.Errorf("past %s, the reply was %q after %v", limit, reply, time.Since(began))
	}
}

// fillMessages leaves messages one byte short, on calls from the end, until the
// proxy has ended one to keep within its budget. It returns the other calls.
func fillMessages(proxy *sidecar, streams []*testkit.Stream) []*testkit.Stream {
	message := testkit.Message(make([]byte, 1<<20))
	for i, stream := range slices.Backward(streams) {
		stream.Send(message[:len(message)-1], false)
		if proxy.metric("splitproxy_refusals_total", "message_budget") > 0 {
			return streams[:i]
		}
	}
	proxy.T.Fatal("the message budget was never spent")
	return nil
}

// fillBuffers uploads on every call, to a backend that reads nothing, until the
// proxy has ended calls to keep within its budget.
func fillBuffers(proxy *sidecar, peers []*testkit.Peer, streams []*testkit.Stream) {
	message := testkit.Message(make([]byte, 8<<10))
	for i, stream := range streams {
		awake(peers[i%len(peers)])
		for stream.Window() >= len(message) && !stream.Ended && !stream.Reset {
			stream.Send(message, false)
			peers[i%len(peers)].Sync()
		}
		if i%50 == 0 && proxy.metric("splitproxy_refusals_total", "buffer_budget") > 0 {
			return
		}
	}
	// A call is ended only once it has stalled for a while, which may be after the last upload.
	proxy.Until("the budget to end a call", func() bool { return proxy.metric("splitproxy_refusals_total", "buffer_budget") > 0 })
}

func wantPeakUnder(t *testing.T, proxy *sidecar, limit int) {
	t.Helper()
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", proxy.Cmd.Process.Pid))
	testkit.Check(t, err)
	kiB, err := strconv.Atoi(string(regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status)[1]))
	testkit.Check(t, err)
	t.Logf("peak RSS: %d MiB", kiB>>10)
	if kiB<<10 >= limit {
		t.Errorf("peak RSS is over %d MiB", limit>>20)
	}
}
