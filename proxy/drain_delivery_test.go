package proxy_test

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"runtime"
	"strconv"
	"testing"
	"time"

	"golang.org/x/net/http2"
	"google.golang.org/grpc"

	"github.com/splitproxy/splitproxy/internal/testkit"
)

// slowLink reads at 400 kB/s. After 200 kB it starts the drain, and it
// notes how much it had read when the drain was over.
type slowLink struct {
	net.Conn
	startDrain func() <-chan error

	read, readInDrain int
	stopped           <-chan error
}

func (l *slowLink) Read(p []byte) (int, error) {
	n, err := l.Conn.Read(p[:min(len(p), 16*kib)])
	const byteTime = time.Second / 400_000
	time.Sleep(time.Duration(n) * byteTime)
	if l.read += n; l.stopped == nil && l.read > 200_000 {
		l.stopped = l.startDrain()
	}
	if len(l.stopped) == 0 {
		l.readInDrain = l.read
	}
	return n, err
}

// replyReaders fetch the body given to serveLargeReplies, on a
// connection to the port that they choose.
var replyReaders = map[string]struct {
	webPort bool
	read    func(*testing.T, net.Conn) []byte
}{
	"call": {read: func(t *testing.T, conn net.Conn) []byte {
		call := widePeer(t, conn).Do(testkit.CallFields("/test/Large"), nil)
		wantStatus(t, call, "0")
		return call.Body[len(testkit.Message(nil)):]
	}},
	"http2": {read: func(t *testing.T, conn net.Conn) []byte {
		stream := widePeer(t, conn).Do(testkit.WebFields("GET", "/large"), nil)
		wantEqual(t, "ended in order", stream.Ended, true)
		return stream.Body
	}},
	"http1-main": {read: readLargeOverHTTP1},
	"http1-web":  {read: readLargeOverHTTP1, webPort: true},
}

func widePeer(t *testing.T, conn net.Conn) *testkit.Peer {
	peer := testkit.ClientPeer(t, conn, http2.Setting{ID: http2.SettingInitialWindowSize, Val: 4 * mib})
	testkit.Check(t, peer.WriteWindowUpdate(0, 4*mib))
	return peer
}

func readLargeOverHTTP1(t *testing.T, conn net.Conn) []byte {
	write(t, conn, rawGet("/large"))
	got, err := readAll(http.ReadResponse(bufio.NewReader(conn), nil))
	testkit.Check(t, err)
	return []byte(got.body)
}

func (r *rig) serveLargeReplies(body []byte) {
	r.backend.HandleGRPC("/test/Large", func(stream grpc.ServerStream) error { return stream.SendMsg(body) })
	r.backend.HandleWeb("/large", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Length", strconv.Itoa(len(body)))
		_, _ = w.Write(body)
	})
}

func needsTheSendQueue(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("needs Linux, to see what a socket has yet to deliver")
	}
}

// The kernel would go on sending after a close, but a pod's network ends with
// its last process.
func TestShutdownWaitsUntilASlowClientHasItsReply(t *testing.T) {
	needsTheSendQueue(t)
	t.Parallel()
	body := noiseBytes(3 * mib)
	tests := sideBySide{t: t}
	defer tests.Wait()
	for name, client := range replyReaders {
		for _, top := range ruleTopologies {
			tests.run(name+"/"+top.name, func(t *testing.T) {
				r := top.start(t)
				r.serveLargeReplies(body)
				port := r.main
				if client.webPort {
					port = r.web
				}
				link := &slowLink{Conn: r.dialNarrow(port), startDrain: func() <-chan error { return r.shutdown(testkit.Context(t)) }}
				wantEqual(t, "identical", bytes.Equal(client.read(t, link), body), true)
				const inTheClientsKernel = 320 * kib
				wantAtMost(t, "bytes unread when Shutdown returned", link.read-link.readInDrain, inTheClientsKernel)
				testkit.Check(t, tcpUnder(link.Conn).Close())
				testkit.Check(t, testkit.Receive(t, "Shutdown", link.stopped))
			})
		}
	}
}

func TestShutdownWaitsForAnUndeliveredReplyOnlyUntilItsDeadline(t *testing.T) {
	needsTheSendQueue(t)
	t.Parallel()
	tests := sideBySide{t: t}
	defer tests.Wait()
	for name, ask := range map[string]func(*testing.T, *rig){
		"call": func(t *testing.T, r *rig) {
			widePeer(t, r.dialNarrow(r.main)).Open(testkit.CallFields("/test/Large"), true).WaitHeaders()
		},
		"http1-main": func(t *testing.T, r *rig) { askForLarge(t, r.dialNarrow(r.main)) },
		"http1-web":  func(t *testing.T, r *rig) { askForLarge(t, r.dialNarrow(r.web)) },
	} {
		tests.run(name, func(t *testing.T) {
			r := frameMode.start(t)
			r.serveLargeReplies(noiseBytes(mib))
			ask(t, r)
			ctx, cancel := context.WithTimeout(t.Context(), 10*moment)
			defer cancel()
			if err := testkit.Receive(t, "Shutdown", r.shutdown(ctx)); !errors.Is(err, context.DeadlineExceeded) {
				t.Errorf("Shutdown returned %v, want its context's error", err)
			}
		})
	}
}

func askForLarge(t *testing.T, conn net.Conn) {
	write(t, conn, rawGet("/large"))
	_, err := io.ReadFull(conn, make([]byte, 1))
	testkit.Check(t, err)
}
