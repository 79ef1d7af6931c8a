package poll_test

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strconv"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/splitproxy/splitproxy/internal/testkit"
	"github.com/splitproxy/splitproxy/internal/testkit/rig"
	"github.com/splitproxy/splitproxy/proxy/internal/poll"
)

// These tests run a whole proxy on real sockets, and make its system calls fail.

// failure stands in for one system call.
type failure func() syscall.Errno

// saboteur fails the nth read or write of one proxy's sockets.
type saboteur struct {
	mu        sync.Mutex
	countdown int
	fail      failure
	fired     bool
	reset     int // the local and remote port of a socket that reads as reset
}

var saboteurs sync.Map // by a port at either end of the socket

func TestMain(m *testing.M) {
	poll.Intercept(func(fd uintptr, write bool, call func() (int, syscall.Errno)) (int, syscall.Errno) {
		local, remote := port(syscall.Getsockname(int(fd))), port(syscall.Getpeername(int(fd)))
		for _, p := range []int{local, -remote} {
			if s, ok := saboteurs.Load(p); ok {
				return s.(*saboteur).intercept(local<<16|remote, write, call)
			}
		}
		return call()
	})
	os.Exit(m.Run())
}

func port(address syscall.Sockaddr, _ error) int {
	if in, ok := address.(*syscall.SockaddrInet4); ok {
		return in.Port
	}
	return 0
}

func sabotage(t *testing.T, r *rig.Rig) *saboteur {
	s := new(saboteur)
	for addr, sign := range map[string]int{r.Main: 1, r.Backend.Addr: -1} {
		_, text, _ := net.SplitHostPort(addr)
		number, _ := strconv.Atoi(text)
		saboteurs.Store(sign*number, s)
		t.Cleanup(func() { saboteurs.Delete(sign * number) })
	}
	return s
}

func (s *saboteur) arm(n int, fail failure) (fired bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	fired, s.countdown, s.fail, s.fired = s.fired, n, fail, false
	return fired
}

func (s *saboteur) intercept(ends int, write bool, call func() (int, syscall.Errno)) (int, syscall.Errno) {
	fail, reset := s.next(ends)
	switch {
	case fail != nil:
		errno := fail()
		if errno == syscall.ECONNRESET {
			s.mu.Lock()
			s.reset = ends
			s.mu.Unlock()
		}
		return -1, errno
	case reset && write: // the kernel reports a reset once
		return -1, syscall.EPIPE
	case reset:
		return 0, 0
	}
	return call()
}

func (s *saboteur) next(ends int) (fail failure, reset bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.countdown--; s.countdown == 0 {
		s.fired, fail = true, s.fail
	}
	return fail, ends == s.reset
}

const bodySize = 150 * rig.KiB

var (
	requestBody, replyBody = rig.NoiseBytes(bodySize), rig.NoiseBytes(bodySize + 1)[1:]
	errRefused             = errors.New("the proxy answered by itself")
)

// swap begins its reply before it reads the request, so that writes to it can
// fail in the middle of that reply.
func swap(t *testing.T, framing string) http.HandlerFunc {
	return func(w http.ResponseWriter, request *http.Request) {
		control := http.NewResponseController(w)
		_ = control.EnableFullDuplex()
		switch framing {
		case "length":
			w.Header().Set("Content-Length", fmt.Sprint(bodySize))
		case "close":
			w.Header().Set("Transfer-Encoding", "identity")
		}
		rig.Flush(w, string(replyBody[:bodySize/8]))
		got, err := io.ReadAll(request.Body)
		if err == nil && !bytes.Equal(got, requestBody) {
			t.Errorf("the backend took %d bytes for the whole request", len(got))
		}
		// It must not end a reply early itself, which would look whole without the proxy too.
		_, _ = w.Write(replyBody[bodySize/8:])
	}
}

func readReply(response *http.Response, err error) ([]byte, error) {
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return nil, errRefused
	}
	return io.ReadAll(response.Body)
}

type exchange func(t *testing.T, r *rig.Rig) ([]byte, error)

func overHTTP1(version, framing string) exchange {
	return func(_ *testing.T, r *rig.Rig) ([]byte, error) {
		conn, err := net.Dial("tcp", r.Main)
		if err != nil { // the first read has failed already
			return nil, err
		}
		defer func() { _ = conn.Close() }()
		if _ = conn.SetDeadline(time.Now().Add(testkit.Patience)); r.ClientTLS {
			conn = tls.Client(conn, &tls.Config{InsecureSkipVerify: true})
		}
		request := fmt.Sprintf("POST /%s HTTP/%s\r\nHost: a\r\nContent-Length: %d\r\n\r\n%s", framing, version, bodySize, requestBody)
		// A write of our own could take the reset that the read is to see.
		if _, err := io.WriteString(conn, request); err != nil {
			return nil, err
		}
		return readReply(http.ReadResponse(bufio.NewReader(conn), nil))
	}
}

func overHTTP2(framing string) exchange {
	return func(t *testing.T, r *rig.Rig) ([]byte, error) {
		client := r.WebClient(t, r.Main, rig.OnlyHTTP2())
		defer client.CloseIdleConnections()
		return readReply(client.RoundTrip(client.Request("POST", "/"+framing, bytes.NewReader(requestBody))))
	}
}

func overGRPC(t *testing.T, r *rig.Rig) (reply []byte, err error) {
	client := r.GRPCClient()
	defer func() { _ = client.Close() }()
	if err = client.Invoke(testkit.Context(t), testkit.EchoMethod, replyBody, &reply); t.Context().Err() != nil {
		t.Error("the call hung")
	}
	return reply, err
}

func TestAnyFailureGivesTheWholeReplyOrABrokenOne(t *testing.T) {
	type pairing struct {
		top      rig.Topology
		exchange exchange
	}
	pairings := map[string]pairing{
		"gRPC": {rig.FrameMode, overGRPC}, "gRPC in message mode": {rig.MessageMode, overGRPC}, "gRPC to TLS": {rig.BackendTLS, overGRPC},
		"TLS to close": {rig.ClientTLS, overHTTP1("1.1", "close")}, "HTTP/2 to TLS": {rig.BackendTLS, overHTTP2("close")},
	}
	for _, framing := range []string{"length", "chunks", "close"} {
		pairings["HTTP/1.0 to "+framing] = pairing{rig.FrameMode, overHTTP1("1.0", framing)}
		pairings["HTTP/1.1 to "+framing] = pairing{rig.FrameMode, overHTTP1("1.1", framing)}
		pairings["HTTP/2 to "+framing] = pairing{rig.FrameMode, overHTTP2(framing)}
	}
	failures := map[string]failure{
		"ENOMEM":     func() syscall.Errno { return syscall.ENOMEM },
		"ECONNRESET": func() syscall.Errno { return syscall.ECONNRESET },
		// A write runs under the socket's lock and its link's, and often under an exchange's.
		"panic": func() syscall.Errno { panic("a faulty system call") },
	}
	for name, p := range pairings {
		for kind, fail := range failures {
			t.Run(name+"/"+kind, func(t *testing.T) {
				t.Parallel()
				r := p.top.Start(t)
				for _, framing := range []string{"length", "chunks", "close"} {
					r.Backend.HandleWeb("/"+framing, swap(t, framing))
				}
				broken := failEachInTurn(t, r, fail, p.exchange)
				rig.WantEqual(t, "some exchange broke", broken > 0, true)
				if kind == "panic" {
					testkit.Eventually(t, "the panic to be logged", func() bool { return len(r.LogLines("a faulty system call")) > 0 })
				}
				r.WantServing()
			})
		}
	}
}

func failEachInTurn(t *testing.T, r *rig.Rig, fail failure, exchange exchange) (broken int) {
	s := sabotage(t, r)
	defer s.arm(0, nil)
	for n := 1; s.arm(n, fail) || n == 1; n++ {
		reply, err := exchange(t, r)
		switch {
		case errors.Is(err, os.ErrDeadlineExceeded):
			t.Fatalf("with call %d failing, the exchange hung", n)
		case err != nil:
			broken++
		case !bytes.Equal(reply, replyBody):
			t.Errorf("with call %d failing, a reply of %d bytes in place of %d ended cleanly", n, len(reply), bodySize)
		}
		r.WaitMetric(0, "open_streams")
	}
	return broken
}

// It is not parallel, because the worker is the whole process's.
func TestAStuckWorkerIsNotLive(t *testing.T) {
	r := rig.FrameMode.Start(t)
	testkit.Check(t, r.Proxy.Live())
	free := make(chan struct{})
	sabotage(t, r).arm(1, func() syscall.Errno {
		<-free
		return syscall.ENOMEM
	})
	rig.Write(t, r.Dial(r.Main), rig.RawGet("/"))
	testkit.Eventually(t, "Live to fail", func() bool { return r.Proxy.Live() != nil })
	close(free)
	rig.WantEqual(t, "lines with the stacks", len(r.LogLines("TestAStuckWorkerIsNotLive")), 1)
	testkit.Eventually(t, "Live to pass again", func() bool { return r.Proxy.Live() == nil })
}
