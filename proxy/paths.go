package proxy

import (
	"context"
	"errors"
	"syscall"
	"time"

	"github.com/splitproxy/splitproxy/proxy/internal/backend"
	"github.com/splitproxy/splitproxy/proxy/internal/budget"
	"github.com/splitproxy/splitproxy/proxy/internal/fault"
	"github.com/splitproxy/splitproxy/proxy/internal/grpcweb"
	"github.com/splitproxy/splitproxy/proxy/internal/message"
	"github.com/splitproxy/splitproxy/proxy/internal/observe"
	"github.com/splitproxy/splitproxy/proxy/internal/relay"
	"github.com/splitproxy/splitproxy/proxy/internal/socket"
	"github.com/splitproxy/splitproxy/proxy/internal/stream"
)

// paths are the two pools, and the ways that lead to them.
type paths struct {
	h2c   *backend.H2C
	http1 *backend.HTTP1

	grpc, web, translated relay.Lane

	calls      stream.Pool         // h2c, or in message mode the path before it
	messages   *message.Path       // nil in frame mode
	translator *grpcweb.Translator // nil unless gRPC-Web is translated
}

func (p *Proxy) openPaths() error {
	paths := new(paths)
	p.paths = paths
	p.relay = &relay.Relay{Budget: p.budget, Observer: p.observer, SuspectTLS: p.webBackend.suspectTLS}

	h2c := p.observer.WatchPool("h2c", func() int { return paths.h2c.Len() })
	paths.h2c = backend.NewH2C(backend.Config{Budget: p.budget, Dial: p.dialer(p.grpcBackend, "h2", h2c), Ended: p.grpcBackend.noteEnd})
	http1 := p.observer.WatchPool("http1", func() int { return paths.http1.Len() })
	paths.http1 = backend.NewHTTP1(backend.Config{Budget: p.budget, Dial: p.dialer(p.webBackend, "http/1.1", http1), Ended: p.webBackend.noteEnd})

	paths.grpc = relay.Lane{Policy: relay.GRPC, Retries: h2c.Retries, Slots: budget.NewSlots(p.config.MaxCalls), Full: fault.Calls}
	paths.web = relay.Lane{Policy: relay.Web, Retries: http1.Retries, Slots: budget.NewSlots(p.config.MaxWebRequests), Full: fault.WebRequests}
	paths.translated = relay.Lane{Policy: relay.GRPC, Retries: h2c.Retries, Slots: paths.web.Slots, Full: paths.web.Full}
	if p.config.GRPCWeb {
		paths.translator = &grpcweb.Translator{
			Origins: p.config.GRPCWebOrigins, MaxMessageSize: p.config.MaxMessageSize,
			Requests: p.observer.RequestMessages, Responses: p.observer.ResponseMessages,
		}
	}
	if paths.calls = paths.h2c; !p.config.MessageMode {
		return nil
	}
	var err error
	paths.messages, err = message.New(message.Config{
		MaxSize: p.config.MaxMessageSize, Messages: budget.NewReserve(p.config.MessageBudget), Buffers: p.budget, Observer: p.observer,
		Onward: func(b *stream.Batch, s stream.Accepted, r stream.Request) {
			p.relay.Continue(b, s, r, &paths.grpc, paths.h2c)
		},
	})
	paths.calls = paths.messages
	return err
}

// close ends every request that still has a backend.
func (paths *paths) close() {
	paths.h2c.Close()
	paths.http1.Close()
	if paths.messages != nil {
		paths.messages.Close()
	}
}

func (p *Proxy) dialer(to *endpoint, protocol string, counters observe.Pool) func(context.Context) (*socket.Conn, error) {
	return func(ctx context.Context) (*socket.Conn, error) {
		sock, err := to.open(ctx, protocol)
		if p.makeRoom(err) {
			sock, err = to.open(ctx, protocol)
		}
		to.noteDial(ctx, err, counters)
		return sock, err
	}
}

// makeRoom has idle backend connections give way if err is a lack of
// descriptors, and reports whether it was.
func (p *Proxy) makeRoom(err error) bool {
	const closeDelay = 20 * time.Millisecond // each is closed by its own reader
	if !errors.Is(err, syscall.EMFILE) && !errors.Is(err, syscall.ENFILE) {
		return false
	}
	p.paths.http1.Shed()
	time.Sleep(closeDelay)
	return true
}
