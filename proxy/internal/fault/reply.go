package fault

import (
	"encoding/json"
	"net/http"
	"strconv"
	"strings"

	"github.com/splitproxy/splitproxy/proxy/internal/grpcwire"
	"github.com/splitproxy/splitproxy/proxy/internal/stream"
)

func (f *Fault) Trailers() stream.Fields {
	return stream.Fields{
		{Name: "grpc-status", Value: strconv.Itoa(int(f.Code))},
		{Name: "grpc-message", Value: f.Error()},
	}
}

// TrailersOnly returns the whole response to a call that has had no answer.
func (f *Fault) TrailersOnly(contentType string) *stream.Head {
	return &stream.Head{
		Status: http.StatusOK, Length: stream.UnknownLength,
		Fields: append(stream.Fields{{Name: "content-type", Value: contentType}}, f.Trailers()...),
	}
}

// Form is the kind of error that a web client can read. It holds nothing that
// was only lent.
type Form struct {
	grpcWebType            string
	native, json, headOnly bool
}

func FormFor(request *stream.Head) Form {
	const maxType = 128
	contentType := request.Fields.Get("content-type")
	form := Form{headOnly: request.Method == http.MethodHead}
	switch {
	case request.Method == http.MethodConnect: // to which a 200, as gRPC-Web's errors have, would open a tunnel
	case grpcwire.IsWeb(contentType):
		form.grpcWebType = strings.Clone(contentType[:min(len(contentType), maxType)])
	case grpcwire.Is(contentType, grpcwire.Native):
		form.native = true
	default:
		form.json = mentionsJSON(contentType) || mentionsJSON(request.Fields.Get("accept"))
	}
	return form
}

func mentionsJSON(types string) bool { return strings.Contains(strings.ToLower(types), "json") }

func (f *Fault) Web(form Form) (head *stream.Head, body []byte) {
	head = &stream.Head{Status: f.Status}
	contentType := "text/plain; charset=utf-8"
	body = []byte(f.Error() + "\n")
	switch {
	case form.grpcWebType != "":
		return f.TrailersOnly(form.grpcWebType), nil
	case form.native:
		head.Fields = f.Trailers()
	case form.json:
		contentType = "application/json"
		// The shape of grpc-gateway's errors, which Argo CD's UI and CLI display.
		body, _ = json.Marshal(struct {
			Error   string `json:"error"`
			Code    uint32 `json:"code"`
			Message string `json:"message"`
		}{f.Error(), uint32(f.Code), f.Error()})
	}
	head.Length = int64(len(body))
	head.Add("content-type", contentType)
	head.Add("content-length", strconv.Itoa(len(body)))
	if form.headOnly {
		return head, nil
	}
	return head, body
}
