package e2e

import (
	"context"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/splitproxy/splitproxy/internal/testkit"
)

// link is a stretch of network that a test can freeze, cut or take down.
type link struct {
	t            *testing.T
	addr, target string
	listener     net.Listener
	// frozen is held to stop all bytes, as if the far end had been suspended.
	frozen sync.RWMutex
	// accepted counts connections.
	accepted atomic.Int64

	mu     sync.Mutex
	intact context.Context // ends when the present connections are cut
	sever  context.CancelFunc
}

func startLink(t *testing.T, target string) *link {
	l := &link{t: t, addr: freeAddr(t), target: target}
	l.intact, l.sever = context.WithCancel(t.Context())
	l.up()
	t.Cleanup(l.down)
	return l
}

func (l *link) up() {
	listener := testkit.Listen(l.t, l.addr)
	l.listener = listener
	go func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			l.accepted.Add(1)
			go l.carry(near)
		}
	}()
}

func (l *link) down() {
	_ = l.listener.Close()
	l.cut()
}

func (l *link) cut() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.sever()
	l.intact, l.sever = context.WithCancel(l.t.Context())
}

func (l *link) carry(near net.Conn) {
	l.mu.Lock()
	ctx, closeBoth := context.WithCancel(l.intact)
	l.mu.Unlock()
	defer closeBoth()
	context.AfterFunc(ctx, func() { _ = near.Close() })
	far, err := net.Dial("tcp", l.target)
	if err != nil {
		return
	}
	context.AfterFunc(ctx, func() { _ = far.Close() })
	var directions sync.WaitGroup
	directions.Go(func() { l.copy(far, near) })
	directions.Go(func() { l.copy(near, far) })
	directions.Wait()
}

func (l *link) copy(to, from net.Conn) {
	_, _ = io.Copy(freezable{to, l}, from)
	_ = to.(*net.TCPConn).CloseWrite()
}

type freezable struct {
	to   io.Writer
	link *link
}

func (f freezable) Write(data []byte) (int, error) {
	f.link.frozen.RLock()
	f.link.frozen.RUnlock() //nolint:staticcheck // only waits for a thaw
	return f.to.Write(data)
}
