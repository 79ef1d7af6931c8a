package testkit

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/splitproxy/splitproxy/internal/address"
	"github.com/splitproxy/splitproxy/internal/testkit/memnet"
)

var (
	inBubble sync.Map // the testing.TB of each test that InBubble runs
	inMemory sync.Map // *memnet.Listener, by address
)

// InBubble runs test under testing/synctest, where time passes only while every
// goroutine waits, and then at once. Whatever the test starts through this
// package listens in memory. It can have no subtests.
//
// Nor can it be parallel. All proxies in a process share one line for TLS
// handshakes, and a bubble can wait for nothing outside itself.
func InBubble(t *testing.T, test func(*testing.T)) {
	t.Helper()
	t.Setenv("TEST_IN_BUBBLE", "1") // fails a parallel test at once, and not only when handshakes meet
	synctest.Test(t, func(t *testing.T) {
		inBubble.Store(t, true)
		t.Cleanup(func() {
			inBubble.Delete(t)
			time.Sleep(Patience) // the clock stops with the test, and would strand whoever waits for a timer
		})
		test(t)
	})
}

// InBubbleUnlessFull is InBubble for a test that also holds on sockets and the
// real clock, where `make test-full` runs it.
func InBubbleUnlessFull(t *testing.T, test func(*testing.T)) {
	t.Helper()
	if Full() {
		test(t)
	} else {
		InBubble(t, test)
	}
}

// Listen listens on loopback until the test ends. An empty addr means one from
// ReserveAddr, so that on Linux a proxy that goes on dialling it after the
// listener's close reaches no other test.
func Listen(t testing.TB, addr string) (listener net.Listener) {
	t.Helper()
	if addr == "" {
		addr = ReserveAddr(t)
	}
	if _, ok := inBubble.Load(t); ok {
		listener = memnet.Listen(net.TCPAddrFromAddrPort(netip.MustParseAddrPort(addr)))
		inMemory.Store(addr, listener)
		t.Cleanup(func() { inMemory.CompareAndDelete(addr, listener) })
	} else {
		var config net.ListenConfig
		config.SetMultipathTCP(false) // as in the command
		var err error
		// An epoll that is looking at a listener keeps it open for a moment after its close.
		Eventually(t, "the port to be free", func() bool {
			listener, err = config.Listen(context.Background(), "tcp", addr)
			return !errors.Is(err, syscall.EADDRINUSE)
		})
		Check(t, err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	return listener
}

// Dial is a net.Dialer's DialContext that also reaches the listeners in memory.
func Dial(ctx context.Context, network, addr string) (net.Conn, error) {
	return address.Dial(new(net.Dialer), ctx, network, addr)
}

// A proxy in this process reaches them too.
func init() {
	address.Dial = func(dialer *net.Dialer, ctx context.Context, network, addr string) (net.Conn, error) {
		to, _ := netip.ParseAddrPort(addr)
		listener, ok := inMemory.Load(netip.AddrPortFrom(to.Addr().Unmap(), to.Port()).String())
		switch isKnock := dialer.KeepAlive < 0; {
		case !ok:
			return dialer.DialContext(ctx, network, addr)
		case isKnock:
			return listener.(*memnet.Listener).Knock()
		}
		return listener.(*memnet.Listener).Dial()
	}
}
