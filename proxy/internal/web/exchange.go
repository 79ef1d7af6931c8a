package web

import (
	"net/http"
	"strings"

	"github.com/splitproxy/splitproxy/proxy/internal/fault"
	"github.com/splitproxy/splitproxy/proxy/internal/grpcwire"
	"github.com/splitproxy/splitproxy/proxy/internal/observe"
	"github.com/splitproxy/splitproxy/proxy/internal/origin"
	"golang.org/x/net/http/httpguts"
	"google.golang.org/grpc/codes"
)

// exchange is one request and its response. It is the http.ResponseWriter for
// all that answer the request, so that it sees how the request ended.
type exchange struct {
	http.ResponseWriter
	server  *Server
	request *http.Request
	client  *origin.Client
	conn    *Conn // nil over HTTP/2

	body     *requestBody // nil if there is none
	upgrade  string       // the protocol that the client asks to switch to
	protocol observe.Protocol

	status    int
	unflushed bool
	grpcWeb   *grpcwire.WebStatus
}

func (s *Server) newExchange(w http.ResponseWriter, r *http.Request, client *origin.Client) *exchange {
	x := &exchange{ResponseWriter: w, server: s, request: r, client: client, upgrade: upgradeOf(r)}
	x.protocol = protocolOf(r.Header.Get("Content-Type"), strings.EqualFold(x.upgrade, "websocket"))
	return x
}

// upgradeOf ignores h2c: a tunnel that spoke it would reach the backend's gRPC
// side through the web pool, with forwarded headers of the client's choosing.
func upgradeOf(r *http.Request) string {
	if r.ProtoMajor == 2 {
		return r.Header.Get(":protocol")
	}
	if !httpguts.HeaderValuesContainsToken(r.Header["Connection"], "upgrade") ||
		httpguts.HeaderValuesContainsToken(r.Header["Upgrade"], "h2c") || r.ContentLength != 0 {
		return ""
	}
	return r.Header.Get("Upgrade")
}

// serve answers the request, with refusal if that is not nil, and reports
// whether the response is whole. If not, the caller must break the transfer.
func (x *exchange) serve(refusal *fault.Fault) (whole bool) {
	s, r := x.server, x.request
	record := s.Observer.Begin(x.client, x.protocol, r.Method, r.RequestURI)
	if r.ContentLength != 0 {
		x.body = &requestBody{source: r.Body}
		r.Body = x.body
	}
	if refusal == nil {
		whole = x.route()
		s.Requests.Free(1)
	} else {
		whole = x.fail(refusal)
	}
	x.stopReading()
	record.End(x.result(whole))
	return whole
}

func (x *exchange) route() bool {
	s, r := x.server, x.request
	switch {
	case x.protocol == observe.GRPC:
		s.Observer.Hint(observe.GRPCOverHTTP1)
		return x.fail(fault.NeedsHTTP2)
	case r.Method == http.MethodConnect && (x.conn != nil || x.protocol != observe.WebSocket):
		return x.fail(fault.NoTunnels)
	}
	removeHopByHop(r.Header)
	x.client.Forward(r.Header, r.Host)
	if s.Translator != nil && s.Translator.Claims(r) {
		return s.Translator.Translate(x, r)
	}
	return x.forward()
}

// fail answers with f, unless the client has gone or has part of another answer.
func (x *exchange) fail(f *fault.Fault) (whole bool) {
	if x.server.ctx.Err() != nil {
		f = fault.ShuttingDown
	} else if x.request.Context().Err() != nil && f != fault.BrokenBody {
		return false
	}
	if x.status != 0 {
		return false
	}
	if f == fault.Lost {
		x.server.Observer.Lost("http1", nil)
	}
	clear(x.Header())
	f.ServeHTTP(x, x.request)
	return true
}

func (x *exchange) WriteHeader(status int) {
	if status >= http.StatusOK {
		x.status, x.unflushed = status, true
		header := x.Header()
		if x.protocol == observe.GRPCWeb {
			x.grpcWeb = &grpcwire.WebStatus{Text: grpcwire.Is(header.Get("Content-Type"), grpcwire.WebText)}
		}
		// The rest of an unread body must never be taken for a request.
		if x.conn != nil && (x.conn.closesAfter(x.request) || !x.body.complete()) {
			header["Connection"] = connectionClose
		}
	}
	x.ResponseWriter.WriteHeader(status)
}

var connectionClose = []string{"close"}

func (x *exchange) Write(p []byte) (int, error) {
	if x.grpcWeb != nil {
		x.grpcWeb.Watch(p)
	}
	x.unflushed = true
	return x.ResponseWriter.Write(p)
}

// Flush sends what has been written.
func (x *exchange) Flush() {
	if x.unflushed {
		x.unflushed = false
		x.ResponseWriter.(http.Flusher).Flush()
	}
}

// lastBytes announces that the response's remaining bytes are at hand (rule 6).
func (x *exchange) lastBytes() {
	if x.conn != nil && x.conn.closesAfter(x.request) {
		x.conn.Cork()
	}
}

func (x *exchange) result(whole bool) observe.Result {
	abandoned := !whole && x.request.Context().Err() != nil && x.server.ctx.Err() == nil
	status := x.Header().Get("Grpc-Status")
	switch {
	case x.protocol != observe.GRPC && x.protocol != observe.GRPCWeb:
	case status != "":
		return observe.Result(grpcwire.ParseStatus(status))
	case abandoned:
		return observe.Result(codes.Canceled)
	case !whole:
		return observe.Result(codes.Unavailable)
	case x.status == http.StatusOK && x.grpcWeb != nil:
		return observe.Result(x.grpcWeb.Code())
	}
	switch {
	case abandoned && x.status == 0:
		return observe.Abandoned
	case !whole && !abandoned:
		return http.StatusBadGateway
	}
	return observe.Result(x.status)
}
