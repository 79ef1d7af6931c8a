package socket

import (
	"context"
	"crypto/tls"
	"net"
	"testing"
	"time"

	"github.com/splitproxy/splitproxy/internal/testkit"
	"github.com/splitproxy/splitproxy/proxy/internal/poll"
)

func connect(t *testing.T) (dialled, accepted *Conn) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testkit.Check(t, err)
	defer func() { _ = listener.Close() }()
	here, err := net.Dial("tcp", listener.Addr().String())
	testkit.Check(t, err)
	there, err := listener.Accept()
	testkit.Check(t, err)
	dialled, accepted = New(poll.Adopt(here, 0)), New(poll.Adopt(there, 0))
	dialled.Detach()
	accepted.Detach()
	t.Cleanup(func() { _, _ = dialled.Close(), accepted.Close() })
	return dialled, accepted
}

func TestBothEndsKnowTheRoundTripFromTheHandshake(t *testing.T) {
	dialled, accepted := connect(t)
	for _, conn := range []*Conn{dialled, accepted} {
		// With no sample, the kernel reports over an hour.
		if got := conn.RoundTrip(); got <= 0 || got > time.Minute {
			t.Errorf("the round trip is %v", got)
		}
	}
}

// Only FIN frees a corked tail before the kernel's timer of 200 ms does.
func TestCorkedTailDoesNotHoldUpItsFIN(t *testing.T) {
	_, conn := connect(t)
	conn.SizeBuffers(BufferSize, false)
	conn.Cork()
	conn.Write(make([]byte, maxUnsent+1))
	if testkit.Check(t, conn.Err()); conn.Blocked() {
		t.Error("the connection waits for room that it does not need")
	}
}

func TestAnswersTellsOfAListenerThatSeesNothing(t *testing.T) {
	addr := testkit.ReserveAddr(t)
	if Answers(addr) {
		t.Error("a port answers before it listens")
	}
	listener := testkit.Listen(t, addr)
	const knocks = 100
	for range knocks {
		if !Answers(addr) {
			t.Fatal("a listener does not answer")
		}
	}
	// The accept queue is in order, so what comes out before this connection is a knock.
	last, err := net.Dial("tcp", addr)
	testkit.Check(t, err)
	defer func() { _ = last.Close() }()
	seen := -1
	for from := ""; from != last.LocalAddr().String(); seen++ {
		conn, err := listener.Accept()
		testkit.Check(t, err)
		from = conn.RemoteAddr().String()
		_ = conn.Close()
	}
	// One is seen if this process is kept off the CPU for a delayed ACK's 200 ms.
	if seen > 5 {
		t.Errorf("the listener accepted %d of %d knocks", seen, knocks)
	}
	testkit.Check(t, listener.Close())
	testkit.Eventually(t, "no answer", func() bool { return !Answers(addr) })
}

// nginx holds back its request until its last flight of TLS 1.3 is acknowledged, and
// nothing of ours follows that flight.
func TestTheEndOfAHandshakeIsAcknowledgedAtOnce(t *testing.T) {
	ca := testkit.NewCA(t)
	config := &tls.Config{Certificates: []tls.Certificate{ca.Issue(t)}}
	// A busy kernel may be late with one acknowledgement.
	for range 5 {
		dialled, accepted := connect(t)
		shaken := make(chan error, 1)
		go func() {
			shaken <- dialled.DialTLS(context.Background(), &tls.Config{RootCAs: ca.Pool, ServerName: "127.0.0.1"})
		}()
		_, err := accepted.AcceptTLS(config, poll.Now()+testkit.Patience, func(int) {})
		testkit.Check(t, err)
		testkit.Check(t, testkit.Receive(t, "the client's handshake", shaken))
		if dialled.Undelivered() == 0 {
			return
		}
	}
	t.Error("the client's last flight waits for a delayed acknowledgement")
}
