package proxy

import (
	"context"
	"errors"
	"sync"

	"github.com/splitproxy/splitproxy/pool"
	"github.com/splitproxy/splitproxy/proxy/internal/budget"
	"github.com/splitproxy/splitproxy/proxy/internal/h2"
	"github.com/splitproxy/splitproxy/proxy/internal/message"
	"github.com/splitproxy/splitproxy/proxy/internal/observe"
	"github.com/splitproxy/splitproxy/proxy/internal/relay"
	"github.com/splitproxy/splitproxy/proxy/internal/web"
)

// openPaths builds the two pools, and the paths that lead to them.
func (p *Proxy) openPaths() error {
	p.direct = p.newRelay()
	p.grpc = p.direct
	var translator web.Translator
	if p.config.MessageMode || p.config.GRPCWeb {
		var err error
		limits := &relay.MessageLimits{MaxSize: p.config.MaxMessageSize, Budget: budget.NewReserve(p.config.MessageBudget)}
		if p.messages, err = message.New(p.direct, limits); err != nil {
			return err
		}
		if p.config.MessageMode {
			p.grpc = p.messages.Entrance
		}
		if p.config.GRPCWeb {
			translator = p.messages.NewTranslator(p.config.GRPCWebOrigins)
		}
	}
	p.web = p.newWebServer(translator)
	p.closePaths = sync.OnceFunc(func() {
		p.stopRest()
		p.direct.Close()
		p.web.Close()
		if p.messages != nil {
			p.messages.Close()
		}
	})
	return nil
}

func (p *Proxy) newRelay() *relay.Relay {
	var counters observe.Pool
	conns := pool.NewH2C(func(ctx context.Context) (*h2.Conn, error) {
		sock, err := p.grpcBackend.dial(ctx, "h2", counters)
		if err != nil {
			return nil, err
		}
		conn := h2.NewClient(sock, p.budget)
		go func() {
			err := conn.Settle(p.running)
			if errors.Is(err, h2.ErrHTTP1) && p.grpcBackend.health.Up() { // nginx says so too if it wants TLS
				p.observer.Hint(observe.BackendLacksHTTP2)
			}
			if err != nil {
				p.grpcBackend.suspectTLS()
			}
		}()
		return conn, nil
	})
	counters = p.observer.WatchPool("h2c", conns.Len)
	return &relay.Relay{
		Pool: conns, Budget: p.budget, Calls: budget.NewSlots(p.config.MaxCalls),
		Observer: p.observer, Retries: counters.Retries,
	}
}

func (p *Proxy) newWebServer(translator web.Translator) *web.Server {
	var counters observe.Pool
	conns := pool.NewHTTP1(func(ctx context.Context) (*web.Backend, error) {
		sock, err := p.webBackend.dial(ctx, "http/1.1", counters)
		if err != nil {
			return nil, err
		}
		return web.NewBackend(sock), nil
	})
	counters = p.observer.WatchPool("http1", conns.Len)
	return web.NewServer(web.Config{
		Pool: conns, Budget: p.budget, Requests: budget.NewSlots(p.config.MaxWebRequests),
		Observer: p.observer, Retries: counters.Retries,
		SuspectTLS: p.webBackend.suspectTLS, Translator: translator, HeaderTimeout: p.config.HeaderTimeout,
	})
}
