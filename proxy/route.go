package proxy

import (
	"crypto/tls"
	"net/http"
	"strings"

	"github.com/splitproxy/splitproxy/proxy/internal/backend"
	"github.com/splitproxy/splitproxy/proxy/internal/budget"
	"github.com/splitproxy/splitproxy/proxy/internal/fault"
	"github.com/splitproxy/splitproxy/proxy/internal/grpcweb"
	"github.com/splitproxy/splitproxy/proxy/internal/grpcwire"
	"github.com/splitproxy/splitproxy/proxy/internal/message"
	"github.com/splitproxy/splitproxy/proxy/internal/observe"
	"github.com/splitproxy/splitproxy/proxy/internal/origin"
	"github.com/splitproxy/splitproxy/proxy/internal/relay"
	"github.com/splitproxy/splitproxy/proxy/internal/socket"
	"github.com/splitproxy/splitproxy/proxy/internal/stream"
)

// paths are the ways that lead to the pools.
type paths struct {
	relay                          *relay.Relay
	grpc, web, translated, connect relay.Lane

	messages   *message.Path       // nil in frame mode
	translator *grpcweb.Translator // nil unless gRPC-Web is translated
}

func (p *Proxy) openPaths() {
	paths, web, grpc := &p.paths, p.backends[0], p.backends[len(p.backends)-1]
	paths.relay = &relay.Relay{Budget: p.budget, Observer: p.observer, SuspectTLS: web.health.Doubt, IsGone: web.isGone, Refusing: web.health.Refusing}

	h2c := p.observer.WatchPool("h2c", func() int { n, _ := p.pools.Len(); return n })
	http1 := p.observer.WatchPool("http1", func() int { _, n := p.pools.Len(); return n })
	p.pools = backend.NewPools(func(route backend.Route) (_, _ backend.Config, connect []backend.Config) {
		for _, b := range p.backends {
			connect = append(connect, b.connectPool(route))
		}
		return grpc.pool(route, "h2", h2c), web.pool(route, "http/1.1", http1), connect
	})

	paths.grpc = relay.Lane{Policy: relay.GRPC, Retries: h2c.Retries, Slots: relay.NewSlots(p.limits.MaxCalls), Full: fault.Calls}
	paths.web = relay.Lane{Policy: relay.Web, Retries: http1.Retries, Slots: relay.NewSlots(p.limits.MaxWebRequests), Full: fault.WebRequests}
	paths.translated = relay.Lane{Policy: relay.GRPC, Retries: h2c.Retries, Slots: paths.web.Slots, Full: paths.web.Full}
	paths.connect = relay.Lane{Policy: relay.Connect, Retries: h2c.Retries, Slots: paths.web.Slots, Full: paths.web.Full}
	if p.config.GRPCWeb {
		paths.translator = &grpcweb.Translator{Origins: p.config.GRPCWebOrigins, MaxMessageSize: p.limits.MaxMessageSize, Observer: p.observer}
	}
	if p.config.MessageMode {
		paths.messages = message.New(p.limits.MaxMessageSize, budget.New(p.limits.MessageBudget), p.budget, p.observer)
	}
}

// identify gives a client, once for its connection, what selects its pools.
func (p *Proxy) identify(client *origin.Client, sock *socket.Conn) *backend.Session {
	route := backend.Route{Source: backend.Source(client.Addr, sock.Conn)}
	route.Worker, _ = sock.Worker()
	if client.TLSInFront && p.config.FollowBackend { // or the server would redirect it for ever
		route.Version = backend.SomeTLS
	}
	if sock.Secure() {
		state := sock.TLS.ConnectionState()
		if len(state.VerifiedChains) > 0 {
			client.Identify(state.PeerCertificates[0].Raw)
		}
		if p.config.FollowBackend {
			route.Version = state.Version
		}
		if route.Version == tls.VersionTLS12 {
			route.Cipher = state.CipherSuite
		}
	}
	return p.pools.NewSession(route)
}

// route chooses the way for one request, whichever codec has read it.
func (p *Proxy) route(b *stream.Batch, s stream.Accepted, request stream.Request, client *origin.Client, session *backend.Session) (web bool) {
	head, paths := request.Head, &p.paths
	route := relay.Route{Lane: &paths.web, Client: client, Protocol: protocolOf(head)}
	translating := paths.translator != nil
	switch {
	case client.Misdirected(head): // not a fault, which a gRPC-Web caller would get as a 200
		route.Answer = &stream.Head{Status: http.StatusMisdirectedRequest}
	case head.Method == http.MethodConnect && route.Protocol != observe.WebSocket:
		route.Refusal = fault.NoTunnels
	case route.Protocol == observe.GRPC && head.Version == stream.HTTP2:
		route.Lane, route.Pool = &paths.grpc, session.GRPC()
		if paths.messages != nil {
			route.Pool, route.Refusal = paths.messages.Toward(route.Pool, head)
		}
	case route.Protocol == observe.GRPC:
		p.observer.Hint(observe.GRPCOverHTTP1, client.IP)
		route.Refusal = fault.NeedsHTTP2
	case p.config.RedirectToTLS && !client.UsedTLS():
		route.Answer = redirectToTLS(head)
	case isConnectStream(head):
		route.Lane, route.Pool = &paths.connect, session.Connect(head)
	case translating && grpcweb.IsPreflight(head):
		if route.Answer = paths.translator.Preflight(head); route.Answer == nil {
			route.Refusal = fault.ForeignOrigin
		}
	case translating && grpcweb.IsCall(head):
		route.Lane, route.Pool = &paths.translated, session.GRPC()
		s = paths.translator.Translate(b, s, head)
	default:
		route.Pool, web = session.Web(head), true
	}
	if p.config.RedirectToTLS && !client.UsedTLS() && route.Answer == nil && route.Refusal == nil {
		route.Refusal = fault.WantsTLS
	}
	paths.relay.Start(b, s, request, route)
	return web
}

func protocolOf(head *stream.Head) observe.Protocol {
	switch contentType := head.Fields.Get("content-type"); {
	case strings.EqualFold(head.Upgrade, "websocket"):
		return observe.WebSocket
	case head.Method == http.MethodConnect: // a tunnel, whatever its content type
		return observe.Web
	case grpcwire.Is(contentType, grpcwire.Native):
		return observe.GRPC
	case grpcwire.IsWeb(contentType):
		return observe.GRPCWeb
	}
	return observe.Web
}

// isConnectStream leaves out one that came over HTTP/1, which has no full duplex to keep.
func isConnectStream(head *stream.Head) bool {
	return head.Version == stream.HTTP2 && head.Method == http.MethodPost && grpcwire.Is(head.Fields.Get("content-type"), "application/connect")
}

// redirectToTLS returns nil for a request that names no URL.
func redirectToTLS(request *stream.Head) *stream.Head {
	if request.Authority == "" || !strings.HasPrefix(request.Target, "/") {
		return nil
	}
	answer := &stream.Head{Status: http.StatusTemporaryRedirect}
	answer.Add("location", "https://"+request.Authority+request.Target)
	return answer
}
