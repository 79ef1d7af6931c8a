package backend_test

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/net/http2"

	"github.com/splitproxy/splitproxy/internal/testkit"
	"github.com/splitproxy/splitproxy/internal/testkit/memnet"
	"github.com/splitproxy/splitproxy/proxy/internal/backend"
	"github.com/splitproxy/splitproxy/proxy/internal/budget"
	"github.com/splitproxy/splitproxy/proxy/internal/poll"
	"github.com/splitproxy/splitproxy/proxy/internal/socket"
	"github.com/splitproxy/splitproxy/proxy/internal/stream"
)

// fixture is a set of pools whose server is the test.
type fixture struct {
	*backend.Pools
	t        *testing.T
	listener *memnet.Listener
	// beforeDial, if set, can hold up a dial or fail it.
	beforeDial func(context.Context) error

	mu       sync.Mutex
	dialled  []backend.Route
	unproven []bool // for each connection that has ended
}

// run gives test a fixture and a fake clock, and then checks that no byte is held.
func run(t *testing.T, test func(*testing.T, *fixture)) {
	testkit.InBubble(t, func(t *testing.T) {
		f := &fixture{t: t, listener: memnet.Listen(new(net.TCPAddr))}
		buffers := budget.New(1 << 20)
		f.Pools = backend.NewPools(func(route backend.Route) (grpc, web backend.Config, connect []backend.Config) {
			dial := func(ctx context.Context) (*socket.Conn, error) { return f.dial(ctx, route) }
			config := backend.Config{Budget: buffers, Dial: dial, Ended: f.ended, Leaving: func() {}}
			return config, config, []backend.Config{config}
		})
		defer func() {
			f.Close()
			_ = f.listener.Close()
			if synctest.Wait(); buffers.Held() != 0 {
				t.Errorf("%d bytes are still held", buffers.Held())
			}
		}()
		test(t, f)
	})
}

func (f *fixture) dial(ctx context.Context, route backend.Route) (*socket.Conn, error) {
	if f.beforeDial != nil {
		if err := f.beforeDial(ctx); err != nil {
			return nil, err
		}
	}
	conn, err := f.listener.Dial()
	if err != nil {
		return nil, err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.dialled = append(f.dialled, route)
	return socket.New(poll.Portable(conn)), nil
}

func (f *fixture) ended(_ error, unproven bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.unproven = append(f.unproven, unproven)
}

// client returns the pools as a new client connection sees them.
func (f *fixture) client(route backend.Route) (session *backend.Session, grpc, web stream.Pool) {
	session = f.NewSession(route)
	f.t.Cleanup(session.Close)
	return session, session.GRPC(), session.Web(get("/"))
}

func (f *fixture) wantDials(want int) {
	f.t.Helper()
	if synctest.Wait(); len(f.dialled) != want {
		f.t.Fatalf("%d connections were made, want %d", len(f.dialled), want)
	}
}

// acceptH2C returns once the pool knows the server's settings.
func (f *fixture) acceptH2C(settings ...http2.Setting) *testkit.Peer {
	f.t.Helper()
	server := testkit.BackendPeer(f.t, f.listener)
	testkit.Check(f.t, server.WriteSettings(settings...))
	server.Sync()
	return server
}

// webServer is the server's end of an HTTP/1.1 connection.
type webServer struct {
	net.Conn
	t      *testing.T
	reader *bufio.Reader
}

func (f *fixture) acceptHTTP1() webServer {
	f.t.Helper()
	conn, err := f.listener.Accept()
	testkit.Check(f.t, err)
	f.t.Cleanup(func() { _ = conn.Close() })
	return webServer{conn, f.t, bufio.NewReader(conn)}
}

// answer checks that the next request is for target, and sends a whole reply.
func (s webServer) answer(target string) {
	s.t.Helper()
	_ = s.SetDeadline(time.Now().Add(time.Second))
	request, err := testkit.ReadHead(s.reader)
	if err != nil || request.Target() != target {
		s.t.Fatalf("read %q (%v), want a request for %s", request.Start, err, target)
	}
	_, err = io.WriteString(s, "HTTP/1.1 204 No Content\r\n\r\n")
	testkit.Check(s.t, err)
	synctest.Wait()
}

func (s webServer) wantOpen(want bool) {
	s.t.Helper()
	_ = s.SetDeadline(time.Now().Add(time.Millisecond))
	if _, err := s.reader.Peek(1); err == nil || errors.Is(err, io.EOF) == want {
		s.t.Errorf("a read gave %v; want the connection to be idle and open: %t", err, want)
	}
}

// request goes to a pool as the relay's do, and notes how it ended.
type request struct {
	head *stream.Head

	mu    sync.Mutex
	leave func()
	ended bool
	err   error
}

func get(target string, fields ...stream.Field) *stream.Head {
	return &stream.Head{Version: stream.HTTP11, Method: "GET", Authority: "app.test", Target: target, Fields: fields}
}

func call(method, contentType string) *stream.Head {
	return &stream.Head{
		Version: stream.HTTP2, Method: "POST", Scheme: "https", Authority: "app.test", Target: method,
		Fields: stream.Fields{{Name: "content-type", Value: contentType}},
	}
}

// send returns once the pool has done what it can without the server or the clock.
func send(to stream.Pool, head *stream.Head) *request {
	defer synctest.Wait()
	r := &request{head: head}
	if !r.Offer(to) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.leave, r.err = to.Wait(r)
		r.ended = r.err != nil
	}
	return r
}

func (r *request) Offer(conn stream.Opener) bool {
	var b stream.Batch
	defer b.Flush()
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.head == nil {
		return true
	}
	_, err := conn.Open(&b, r.head, true, r)
	if errors.Is(err, stream.ErrNoRoom) {
		return false
	}
	r.head, r.ended, r.err = nil, err != nil, err
	if r.leave != nil {
		r.leave()
	}
	return true
}

func (r *request) Fail(err error) { r.OnClose(nil, nil, err) }

func (r *request) OnClose(_ *stream.Batch, _ stream.Stream, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.ended, r.err = true, err
}

func (*request) OnHead(*stream.Batch, stream.Stream, *stream.Head, bool) {}
func (*request) OnData(*stream.Batch, stream.Stream, []byte, bool)       {}
func (*request) OnTrailers(*stream.Batch, stream.Stream, stream.Fields)  {}
func (*request) OnSent(*stream.Batch, stream.Stream, int)                {}
func (*request) OnHangUp(*stream.Batch, stream.Stream)                   {}
func (*request) OnFault(*stream.Batch, stream.Stream, error)             {}

// settled returns the request's state once nothing more happens by itself.
func (r *request) settled() (ended bool, err error) {
	synctest.Wait()
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.ended, r.err
}

// wantEnd takes nil for a request that was answered in full.
func (r *request) wantEnd(t *testing.T, want error) {
	t.Helper()
	if ended, err := r.settled(); !ended || !errors.Is(err, want) {
		t.Errorf("ended: %t, with %v; want %v", ended, err, want)
	}
}

func (r *request) wantFailure(t *testing.T) {
	t.Helper()
	if ended, err := r.settled(); err == nil {
		t.Errorf("ended: %t; want a failure", ended)
	}
}

func (*request) Retrying() bool { return false }
