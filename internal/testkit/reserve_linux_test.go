package testkit

import (
	"errors"
	"net"
	"syscall"
	"testing"
)

func TestReservedPortGoesToNobodyElse(t *testing.T) {
	reserved := map[string]bool{}
	for range 200 {
		reserved[ReserveAddr(t)] = true
		closed := Listen(t, "")
		Check(t, closed.Close())
		reserved[closed.Addr().String()] = true
	}
	// Were the ports free, dozens of these would land on one.
	for range 2000 {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		Check(t, err)
		Check(t, listener.Close())
		if reserved[listener.Addr().String()] {
			t.Fatalf("%v was given out again", listener.Addr())
		}
	}
}

func TestReservedPortRefusesUntilItsOwnerListens(t *testing.T) {
	addr := ReserveAddr(t)
	if _, err := net.Dial("tcp", addr); !errors.Is(err, syscall.ECONNREFUSED) {
		t.Fatalf("got %v, want a refusal", err)
	}
	listener, err := net.Listen("tcp", addr)
	Check(t, err)
	defer func() { _ = listener.Close() }()
	conn, err := net.Dial("tcp", addr)
	Check(t, err)
	Check(t, conn.Close())
}
