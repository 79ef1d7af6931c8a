package link

import (
	"crypto/tls"
	"errors"
	"io"
	"net"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/splitproxy/splitproxy/internal/testkit"
	"github.com/splitproxy/splitproxy/proxy/internal/budget"
	"github.com/splitproxy/splitproxy/proxy/internal/panics"
	"github.com/splitproxy/splitproxy/proxy/internal/poll"
	"github.com/splitproxy/splitproxy/proxy/internal/socket"
	"github.com/splitproxy/splitproxy/proxy/internal/stream"
)

// planner is a codec that does all its work in Plan.
type planner func() (Plan, error)

func (planner) Consume() error           { return nil }
func (p planner) Plan() (Plan, error)    { return p() }
func (planner) OnEOF() error             { return io.EOF }
func (planner) Finish(err error) error   { return err }
func (planner) OnWrite(*stream.Batch)    {}
func (planner) OnProgress(*stream.Batch) {}
func (planner) OnRetire(*stream.Batch)   {}
func (planner) Idle() bool               { return false }
func (planner) Stalled() bool            { return false }

// hidden is a connection with no descriptor.
type hidden struct{ net.Conn }

func pair(t *testing.T) (ours, peer *net.TCPConn) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testkit.Check(t, err)
	defer func() { _ = listener.Close() }()
	dialled, err := net.Dial("tcp", listener.Addr().String())
	testkit.Check(t, err)
	accepted, err := listener.Accept()
	testkit.Check(t, err)
	t.Cleanup(func() { _, _ = dialled.Close(), accepted.Close() })
	return accepted.(*net.TCPConn), dialled.(*net.TCPConn)
}

type connTest func(t *testing.T, l *Link, peer *net.TCPConn)

func oneWay(t *testing.T, name string, convert func(net.Conn) poll.Conn, test connTest) {
	t.Run(name, func(t *testing.T) {
		ours, peer := pair(t)
		l := new(Link)
		l.Init(socket.New(convert(ours)), budget.New(1<<30), Client)
		defer func() { _ = l.Close() }()
		test(t, l, peer)
	})
}

func eachSocket(t *testing.T, test connTest) {
	oneWay(t, "worker", func(conn net.Conn) poll.Conn { return poll.Adopt(conn, 0) }, test)
	oneWay(t, "portable", poll.Portable, test)
}

func eachWay(t *testing.T, test connTest) {
	eachSocket(t, test)
	oneWay(t, "wrapped", func(conn net.Conn) poll.Conn { return poll.Adopt(hidden{conn}, 0) }, test)
}

func start(l *Link, codec planner) chan error {
	ended := make(chan error, 1)
	l.Run(codec, func(err error) { ended <- err })
	return ended
}

// The peer sends each byte from inside the codec's turn, so the connection is
// busy, and its last byte and its close come in one wake-up.
func TestCloseBehindDataIsNoticed(t *testing.T) {
	for _, reset := range []bool{false, true} {
		eachWay(t, func(t *testing.T, l *Link, peer *net.TCPConn) {
			const total = 20
			got, sent := 0, 0
			err := testkit.Receive(t, "the close to be noticed", start(l, func() (Plan, error) {
				got += len(l.Sock.Buffered())
				if l.Sock.Discard(len(l.Sock.Buffered())); got == sent && sent < total {
					_, _ = peer.Write([]byte{1})
					if sent++; sent == total && reset {
						_ = peer.SetLinger(0)
					}
					if sent == total {
						_ = peer.Close()
					}
				}
				return Read, nil
			}))
			if got != total || errors.Is(err, io.EOF) == reset {
				t.Errorf("got %d of %d bytes and %v, with reset %v", got, total, err, reset)
			}
		})
	}
}

func TestResetThatCameBeforeParkingIsNoticed(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux yields the bytes that came before a reset")
	}
	eachSocket(t, func(t *testing.T, l *Link, peer *net.TCPConn) {
		_, _ = peer.Write([]byte("body"))
		_ = peer.SetLinger(0)
		_ = peer.Close()
		errReset := errors.New("reset")
		err := testkit.Receive(t, "the reset to be noticed", start(l, func() (Plan, error) {
			if l.Peer() == poll.PeerReset {
				return Park, errReset
			}
			return Park, nil
		}))
		if !errors.Is(err, errReset) {
			t.Error(err)
		}
	})
}

func TestParkedConnectionIsWokenAndClosed(t *testing.T) {
	eachWay(t, func(t *testing.T, l *Link, _ *net.TCPConn) {
		turns := make(chan struct{}, 16)
		ended := start(l, func() (Plan, error) {
			turns <- struct{}{}
			return Park, nil
		})
		testkit.Receive(t, "the first turn", turns)
		l.Sock.Wake()
		testkit.Receive(t, "a turn after Wake", turns)
		testkit.Check(t, l.Sock.Close())
		if err := testkit.Receive(t, "the link to end", ended); !errors.Is(err, net.ErrClosed) {
			t.Error(err)
		}
	})
}

func TestPanicEndsOnlyItsConnection(t *testing.T) {
	eachWay(t, func(t *testing.T, l *Link, _ *net.TCPConn) {
		err := testkit.Receive(t, "the link to end", start(l, func() (Plan, error) { panic("oops") }))
		if crash, ok := errors.AsType[*panics.Error](err); !ok || !strings.Contains(crash.Stack, "turn_test.go") {
			t.Errorf("got %v, want the panic and its stack", err)
		}
	})
}

// The panic may have lost bytes, and a body with a hole could end as if it were whole.
func TestNothingIsWrittenAfterAPanicUnderTheLock(t *testing.T) {
	eachWay(t, func(t *testing.T, l *Link, peer *net.TCPConn) {
		l.Locked(func() { panic("oops") })
		l.Locked(func() { l.Append(make([]byte, socket.FullOutput)) })
		start(l, func() (Plan, error) { return Read, nil })
		if n, _ := io.Copy(io.Discard, peer); n > 0 {
			t.Errorf("%d bytes followed the panic", n)
		}
	})
}

func TestPanicInTheOwnersLastCallIsToldToIt(t *testing.T) {
	eachWay(t, func(t *testing.T, l *Link, _ *net.TCPConn) {
		ended := make(chan error, 1)
		l.Run(planner(func() (Plan, error) { return Read, io.EOF }), func(err error) {
			if errors.Is(err, io.EOF) {
				panic("oops")
			}
			ended <- err
		})
		if err := testkit.Receive(t, "the link to end", ended); !panics.Is(err) {
			t.Errorf("got %v, want the panic", err)
		}
	})
}

// crypto/tls holds back records that the socket no longer shows.
func TestEveryRecordOfABurstIsRead(t *testing.T) {
	eachWay(t, func(t *testing.T, l *Link, peer *net.TCPConn) {
		const records, size = 300, 1000
		ca := testkit.NewCA(t)
		go func() {
			client := tls.Client(peer, &tls.Config{RootCAs: ca.Pool, ServerName: "127.0.0.1"})
			for range records {
				_, _ = client.Write(make([]byte, size))
			}
		}()
		l.Sock.Detach()
		_, err := l.Sock.AcceptTLS(&tls.Config{Certificates: []tls.Certificate{ca.Issue(t)}}, poll.Now()+testkit.Patience, func(int) {})
		testkit.Check(t, err)
		got := 0
		err = testkit.Receive(t, "every record", start(l, func() (Plan, error) {
			got += len(l.Sock.Buffered())
			if l.Sock.Discard(len(l.Sock.Buffered())); got == records*size {
				return Read, io.EOF
			}
			return Read, nil
		}))
		if got != records*size {
			t.Errorf("got %d bytes and %v", got, err)
		}
	})
}

func TestTheLastWriteLeavesBeforeACloseThatDoesNotLinger(t *testing.T) {
	eachWay(t, func(t *testing.T, l *Link, peer *net.TCPConn) {
		start(l, func() (Plan, error) {
			_, _ = l.Out.Write([]byte("alert"))
			return Read, io.ErrUnexpectedEOF
		})
		if got, err := io.ReadAll(peer); string(got) != "alert" || err != nil {
			t.Errorf("got %q and %v", got, err)
		}
	})
}

func TestALinkThatIsAlwaysWokenStillReads(t *testing.T) {
	eachWay(t, func(t *testing.T, l *Link, peer *net.TCPConn) {
		_, _ = peer.Write([]byte{0}) // part of a frame
		err := testkit.Receive(t, "the rest to be read", start(l, func() (Plan, error) {
			switch l.Sock.Wake(); len(l.Sock.Buffered()) {
			case 0:
			case 1:
				_, _ = peer.Write([]byte{0})
			default:
				return Read, io.EOF
			}
			return Read, nil
		}))
		if !errors.Is(err, io.EOF) {
			t.Error(err)
		}
	})
}

// faultyHandler panics at its first event, and counts the others.
type faultyHandler struct {
	stream.Handler
	events *int
}

func (h faultyHandler) OnSent(*stream.Batch, stream.Stream, int) {
	if *h.events++; *h.events == 1 {
		panic("oops")
	}
}

func TestPanicOnAnotherGoroutineEndsTheLinkAndFreesItsLock(t *testing.T) {
	for name, act := range map[string]func(b *stream.Batch, h stream.Handler){
		"under the lock": func(b *stream.Batch, h stream.Handler) { h.OnSent(b, nil, 1) },
		"in a handler":   func(b *stream.Batch, h stream.Handler) { b.Sent(h, nil, 1) },
	} {
		t.Run(name, func(t *testing.T) {
			eachWay(t, func(t *testing.T, l *Link, _ *net.TCPConn) {
				ended, h := start(l, func() (Plan, error) { return Read, nil }), faultyHandler{events: new(int)}
				l.Act(func(b *stream.Batch) {
					defer b.Sent(h, nil, 1)
					act(b, h)
				})
				if err := testkit.Receive(t, "the link to end", ended); !panics.Is(err) || *h.events != 2 {
					t.Errorf("ended with %v after %d events, want a panic and the event behind it", err, *h.events)
				}
			})
		})
	}
}

func TestLingerOutlastsAReaderThatPauses(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux says what a peer has yet to take")
	}
	eachSocket(t, func(t *testing.T, l *Link, peer *net.TCPConn) {
		t.Parallel()
		const size = 40 << 10
		testkit.Check(t, peer.SetReadBuffer(1))
		l.Linger = 200 * time.Millisecond
		ended := start(l, func() (Plan, error) {
			l.Append(make([]byte, size))
			return Read, io.ErrUnexpectedEOF
		})
		time.Sleep(3 * (l.Linger + socket.ReadingTime(size)))
		if len(ended) > 0 {
			t.Error("the link closed with bytes undelivered")
		}
		if got, err := io.Copy(io.Discard, peer); err != nil || got != size {
			t.Errorf("read %d of %d bytes: %v", got, size, err)
		}
	})
}

// At the limit on connections, a reset would destroy a reply that it has yet to look for.
func TestAClientThatSendsToALingeringLinkIsNotSilent(t *testing.T) {
	eachSocket(t, func(t *testing.T, l *Link, peer *net.TCPConn) {
		l.Linger = testkit.Patience
		start(l, func() (Plan, error) { return Read, io.ErrUnexpectedEOF })
		_, err := io.ReadAll(peer)
		testkit.Check(t, err)
		sent := poll.Now()
		testkit.Eventually(t, "its bytes to count", func() bool {
			_, _ = peer.Write([]byte("more"))
			since, _ := l.Stalled()
			return since > sent
		})
	})
}
