package fault

import (
	"encoding/json"
	"net/http"
	"strconv"
	"strings"

	"github.com/splitproxy/splitproxy/proxy/internal/grpcwire"
	"github.com/splitproxy/splitproxy/proxy/internal/h2"
)

// Trailers returns the fault as a gRPC status.
func (f *Fault) Trailers() h2.Fields {
	return h2.Fields{
		{Name: "grpc-status", Value: strconv.Itoa(int(f.Code))},
		{Name: "grpc-message", Value: f.Error()},
	}
}

// TrailersOnly returns the whole response to a gRPC call that has had no answer.
func (f *Fault) TrailersOnly() h2.Fields {
	return append(h2.Fields{
		{Name: ":status", Value: "200"},
		{Name: "content-type", Value: grpcwire.Native},
	}, f.Trailers()...)
}

// Web returns the response to a web request with these headers.
func (f *Fault) Web(contentType, accept string) (status int, header h2.Fields, body []byte) {
	replyType := "text/plain; charset=utf-8"
	body = []byte(f.Error() + "\n")
	switch {
	case grpcwire.IsWeb(contentType):
		return http.StatusOK, append(f.Trailers(), h2.Field{Name: "content-type", Value: contentType}), nil
	case grpcwire.Is(contentType, grpcwire.Native):
		header = f.Trailers()
	case strings.Contains(strings.ToLower(contentType+" "+accept), "json"):
		replyType = "application/json"
		// The shape of grpc-gateway's errors, which Argo CD's UI and CLI display.
		body, _ = json.Marshal(struct {
			Error   string `json:"error"`
			Code    uint32 `json:"code"`
			Message string `json:"message"`
		}{f.Error(), uint32(f.Code), f.Error()})
	}
	return f.Status, append(header,
		h2.Field{Name: "content-type", Value: replyType},
		h2.Field{Name: "content-length", Value: strconv.Itoa(len(body))},
	), body
}

// ServeHTTP answers r with the fault.
func (f *Fault) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	status, header, body := f.Web(r.Header.Get("Content-Type"), r.Header.Get("Accept"))
	for _, field := range header {
		w.Header().Set(field.Name, field.Value)
	}
	w.WriteHeader(status)
	_, _ = w.Write(body)
}
