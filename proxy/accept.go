package proxy

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/splitproxy/splitproxy/proxy/internal/fault"
	"github.com/splitproxy/splitproxy/proxy/internal/origin"
	"github.com/splitproxy/splitproxy/proxy/internal/socket"
)

const (
	// acceptPause follows an error that would otherwise repeat at once.
	acceptPause = 50 * time.Millisecond
	// refusalTimeout is the life of a connection kept only to be told of a limit.
	refusalTimeout = time.Second
)

func (p *Proxy) accept(ctx context.Context, listener net.Listener, port origin.Port) error {
	listener = socket.Listen(listener)
	closeListener := sync.OnceFunc(func() { _ = listener.Close() })
	defer closeListener()
	defer context.AfterFunc(ctx, closeListener)()
	for {
		conn, err := listener.Accept()
		switch {
		case err == nil:
			p.admit(conn, port)
		case ctx.Err() != nil:
			return nil
		case errors.Is(err, net.ErrClosed):
			return fmt.Errorf("%v port: %w", port, err)
		default:
			p.observer.Log.Error("cannot accept a connection", zap.Stringer("port", port), zap.Error(err))
			if !p.makeRoom(err) {
				time.Sleep(acceptPause)
			}
		}
	}
}

func (p *Proxy) admit(conn net.Conn, port origin.Port) {
	c := &client{sock: socket.New(conn), origin: origin.New(port, conn.RemoteAddr(), p.config.TrustedProxies)}
	verdict := p.clients.add(c)
	switch verdict {
	case admitted:
	case displacedAnother:
		p.observer.Refused(fault.Connections.Limit)
	case toBeTold:
		c.origin.Refusal = fault.Connections
		time.AfterFunc(refusalTimeout, func() { _ = c.sock.Close() })
	case dropped:
		p.observer.Refused(fault.Connections.Limit)
		fallthrough
	case tooLate:
		_ = conn.Close()
		return
	}
	p.observer.Connections.Inc()
	p.greet(c)
}
