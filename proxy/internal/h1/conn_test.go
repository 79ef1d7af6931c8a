package h1

import (
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/splitproxy/splitproxy/internal/testkit"
	"github.com/splitproxy/splitproxy/proxy/internal/budget"
	"github.com/splitproxy/splitproxy/proxy/internal/panics"
	"github.com/splitproxy/splitproxy/proxy/internal/poll"
	"github.com/splitproxy/splitproxy/proxy/internal/socket"
	"github.com/splitproxy/splitproxy/proxy/internal/stream"
)

const patience = 20 * time.Second

// connect runs a connection over loopback, and returns its peer's end.
func connect(t *testing.T, begin func(*socket.Conn, *budget.Budget) *Conn) (*Conn, *net.TCPConn) {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = listener.Close() }()
	peer, err := net.Dial("tcp", listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	ours, err := listener.Accept()
	if err != nil {
		t.Fatal(err)
	}
	_ = peer.SetDeadline(time.Now().Add(patience))
	conn := begin(socket.New(poll.Adopt(ours, 0)), budget.New(testBudget))
	conn.Start(func(error) {})
	t.Cleanup(func() { _, _ = peer.Close(), conn.Close() })
	return conn, peer.(*net.TCPConn)
}

func serve(t *testing.T, server *Server, input string) (*Conn, *net.TCPConn) {
	t.Helper()
	conn, client := connect(t, func(sock *socket.Conn, b *budget.Budget) *Conn { return NewServer(clientLink(sock, b), server) })
	_, _ = io.WriteString(client, input)
	return conn, client
}

func ask(t *testing.T, request *stream.Head, m *message) *net.TCPConn {
	t.Helper()
	conn, backend := connect(t, NewClient)
	var b stream.Batch
	if conn.Open(&b, request, request.Upgrade == "", m, m) == nil {
		t.Fatal("the connection has ended")
	}
	b.Flush()
	return backend
}

func await(t *testing.T, errs <-chan error) error {
	t.Helper()
	select {
	case err := <-errs:
		return err
	case <-time.After(patience):
		t.Fatal("nothing happened")
		return nil
	}
}

// refusals answers each request, and reports why it was refused, if it was.
func refusals(errs chan<- error) stream.Accept {
	return func(b *stream.Batch, s stream.Accepted, r stream.Request) {
		s.Handle(newMessage(nil))
		s.WriteHead(b, &stream.Head{Status: http.StatusOK}, true)
		errs <- r.Err
	}
}

// A relay that is told of the close first never passes on the end.
func TestTunnelDeliversItsEndBeforeItCloses(t *testing.T) {
	// The other half ends, on a Batch of its own, while this end is being delivered.
	crossing := func() (m *message, overtaken chan error) {
		overtaken = make(chan error, 1)
		m = newMessage(func(_ *stream.Batch, s stream.Stream) {
			var other stream.Batch
			s.WriteData(&other, nil, true)
			other.Flush()
			if len(m.closed) > 0 {
				overtaken <- errors.New("the close overtook the end")
			}
			close(overtaken)
		})
		return m, overtaken
	}
	check := func(t *testing.T, peer *net.TCPConn, m *message, overtaken chan error) {
		_ = peer.CloseWrite()
		if err := errors.Join(await(t, overtaken), await(t, m.closed)); err != nil {
			t.Error(err)
		}
	}
	t.Run("backend", func(t *testing.T) {
		m, overtaken := crossing()
		backend := ask(t, &stream.Head{Method: http.MethodGet, Target: "/", Upgrade: "tcp"}, m)
		_, _ = io.WriteString(backend, "HTTP/1.1 101 OK\r\nUpgrade: tcp\r\n\r\n")
		check(t, backend, m, overtaken)
	})
	t.Run("client", func(t *testing.T) {
		m, overtaken := crossing()
		_, client := serve(t, &Server{HeaderTimeout: time.Hour, Accept: func(b *stream.Batch, s stream.Accepted, _ stream.Request) {
			s.Handle(m)
			s.WriteHead(b, &stream.Head{Status: http.StatusSwitchingProtocols, Upgrade: "tcp"}, false)
		}}, "GET / HTTP/1.1\r\nHost: a\r\nConnection: upgrade\r\nUpgrade: tcp\r\n\r\n")
		check(t, client, m, overtaken)
	})
}

func TestCutBodyNeverLooksWholeInHTTP10(t *testing.T) {
	for _, cause := range []error{errSilent, errAbandoned, &panics.Error{}} {
		conn, client := serve(t, &Server{HeaderTimeout: time.Hour, Accept: func(b *stream.Batch, s stream.Accepted, _ stream.Request) {
			s.Handle(newMessage(nil))
			s.WriteHead(b, &stream.Head{Status: http.StatusOK, Length: stream.UnknownLength}, false)
			s.WriteData(b, []byte("half"), false)
		}}, "GET / HTTP/1.0\r\n\r\n")
		if _, err := client.Read(make([]byte, 1)); err != nil {
			t.Fatal(err)
		}
		conn.link.Locked(func() {
			conn.link.Stop(cause)
		})
		if _, err := io.ReadAll(client); !errors.Is(err, syscall.ECONNRESET) {
			t.Errorf("after %q the body ended with %v", cause, err)
		}
	}
}

// The relay learns that a body is empty if it ends while a connection is dialled.
func TestEmptyChunkedPostStatesItsLength(t *testing.T) {
	post := &stream.Head{Method: http.MethodPost, Target: "/", Version: stream.HTTP11, Length: stream.UnknownLength}
	written := make([]byte, 1<<10)
	n, _ := ask(t, post, newMessage(nil)).Read(written)
	if !strings.Contains(string(written[:n]), "\r\nContent-Length: 0\r\n") {
		t.Errorf("the backend got %q", written[:n])
	}
}

func TestEmptyLinesDoNotEscapeTheHeaderTimeout(t *testing.T) {
	const timeout = 50 * time.Millisecond
	errs := make(chan error, 2)
	server := &Server{HeaderTimeout: timeout, KeepAlive: true, Accept: refusals(errs)}
	serve(t, server, "\r\n")
	if err := await(t, errs); !errors.Is(err, stream.LimitHeaderTimeout) {
		t.Errorf("refused with %v", err)
	}

	// Some clients end a body with an empty line, and then sit idle.
	serve(t, server, "POST / HTTP/1.1\r\nHost: a\r\n\r\n\r\n")
	if err := await(t, errs); err != nil {
		t.Fatal(err)
	}
	select {
	case err := <-errs:
		t.Errorf("an idle connection was refused with %v", err)
	case <-time.After(4 * timeout):
	}
}

// A peer that does not speak HTTP may never send an empty line.
func TestBadFirstLineIsRefusedAtOnce(t *testing.T) {
	t.Run("client", func(t *testing.T) {
		errs := make(chan error, 1)
		serve(t, &Server{HeaderTimeout: time.Hour, Accept: refusals(errs)}, "GET /\r\n")
		if err := await(t, errs); !errors.Is(err, errRequestLine) {
			t.Errorf("refused with %v", err)
		}
	})
	t.Run("backend", func(t *testing.T) {
		m := newMessage(nil)
		_, _ = io.WriteString(ask(t, asked[0], m), "-ERR unknown command\r\n")
		if err := await(t, m.closed); !errors.Is(err, errStatusLine) {
			t.Errorf("closed with %v", err)
		}
	})
}

type panicking struct{ *message }

func (panicking) OnHangUp(*stream.Batch, stream.Stream) { panic("a fault in a handler") }

func TestPanicAtTheEndOfInputCostsOneConnection(t *testing.T) {
	sock := socket.New(poll.Portable(whole([]byte(requestSeeds[0]))))
	err := testkit.Await(NewServer(clientLink(sock, budget.New(testBudget)), &Server{Accept: func(_ *stream.Batch, s stream.Accepted, _ stream.Request) {
		s.Handle(panicking{newMessage(nil)})
	}}).Start)
	if _, ok := errors.AsType[*panics.Error](err); !ok {
		t.Errorf("ended with %v", err)
	}
}

// The fuzzer's inputs never grow this large.
func TestHeadLimitHoldsHoweverItIsSplit(t *testing.T) {
	const start, end = "GET / HTTP/1.1\r\nHost: a\r\nA: ", "\r\n\r\n"
	for over, want := range []error{nil, stream.LimitHeaderSize} {
		input := []byte(start + strings.Repeat("a", stream.MaxHeadSize-len(start+end)+over) + end)
		for _, piece := range []uint8{uint8(testkit.Sized(7, 0)), 3, 255} {
			if got := readRequests(t, split(input, 1, piece)); len(got) != 1 || !errors.Is(got[0].err, want) {
				t.Errorf("%d over the limit, in pieces of kind %d: %.100v", over, piece, got)
			}
		}
	}
}

// The reader may come to such bytes only after the next request has been given the connection.
func TestBytesThatCameBeforeARequestWasSentAreNotItsResponse(t *testing.T) {
	const reply = "HTTP/1.1 204 No Content\r\n\r\n"
	conn, backend := connect(t, NewClient)
	ignore := func(*stream.Batch, stream.Stream) {}
	request, first, second := &stream.Head{Method: "GET", Target: "/"}, newMessage(ignore), newMessage(ignore)
	var b stream.Batch
	conn.Open(&b, request, true, first, first)
	b.Flush()
	_, _ = io.WriteString(backend, reply)
	testkit.Check(t, await(t, first.closed))

	conn.Open(&b, request, true, second, second)
	_, _ = io.WriteString(backend, reply)
	if err := await(t, second.closed); !errors.Is(err, stream.ErrStale) {
		t.Errorf("closed with %v", err)
	}
}
