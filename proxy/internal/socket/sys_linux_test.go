package socket

import (
	"net"
	"testing"
	"time"

	"github.com/splitproxy/splitproxy/internal/testkit"
)

func TestBothEndsKnowTheRoundTripFromTheHandshake(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testkit.Check(t, err)
	defer func() { _ = listener.Close() }()
	dialled, err := net.Dial("tcp", listener.Addr().String())
	testkit.Check(t, err)
	accepted, err := listener.Accept()
	testkit.Check(t, err)
	for _, conn := range []*Conn{New(dialled), New(accepted)} {
		// With no sample, the kernel reports over an hour.
		if got := conn.RoundTrip(); got <= 0 || got > time.Minute {
			t.Errorf("the round trip is %v", got)
		}
		_ = conn.Close()
	}
}
