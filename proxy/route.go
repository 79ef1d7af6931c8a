package proxy

import (
	"net/http"
	"strings"

	"github.com/splitproxy/splitproxy/proxy/internal/backend"
	"github.com/splitproxy/splitproxy/proxy/internal/fault"
	"github.com/splitproxy/splitproxy/proxy/internal/grpcweb"
	"github.com/splitproxy/splitproxy/proxy/internal/grpcwire"
	"github.com/splitproxy/splitproxy/proxy/internal/observe"
	"github.com/splitproxy/splitproxy/proxy/internal/origin"
	"github.com/splitproxy/splitproxy/proxy/internal/relay"
	"github.com/splitproxy/splitproxy/proxy/internal/stream"
)

// route chooses the way for one request, whichever codec has read it.
func (p *Proxy) route(b *stream.Batch, s stream.Accepted, request stream.Request, client *origin.Client, session *backend.Session) (web bool) {
	head, paths := request.Head, p.paths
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
		p.observer.Hint(observe.GRPCOverHTTP1)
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
	p.relay.Start(b, s, request, route)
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
