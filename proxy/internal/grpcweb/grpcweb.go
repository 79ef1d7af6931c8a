// Package grpcweb makes a gRPC-Web client's stream look like a native call's. It
// translates bytes as they pass, and so never holds a message.
package grpcweb

import (
	"net/http"
	"strings"

	"github.com/splitproxy/splitproxy/proxy/internal/grpcwire"
	"github.com/splitproxy/splitproxy/proxy/internal/observe"
	"github.com/splitproxy/splitproxy/proxy/internal/stream"
)

// maxSubtype bounds what a call keeps of its content type.
const maxSubtype = 128

type Translator struct {
	// Origins are those whose pages may read a response.
	Origins        []string
	MaxMessageSize int
	Observer       *observe.Observer
}

func IsCall(head *stream.Head) bool {
	return head.Method == http.MethodPost && head.Upgrade == "" && grpcwire.IsWeb(head.Fields.Get("content-type"))
}

// Translate rewrites a call's head in place, and returns the stream to use in
// place of s. All that is written to it reaches the client as gRPC-Web, our own
// refusals too.
func (t *Translator) Translate(b *stream.Batch, s stream.Accepted, head *stream.Head) stream.Accepted {
	c := &call{Accepted: s, translator: t, origin: t.allowedOrigin(head)}
	contentType := head.Fields.Get("content-type")
	subtype, isText := grpcwire.Cut(contentType, grpcwire.WebText)
	if !isText {
		subtype, _ = grpcwire.Cut(contentType, grpcwire.Web)
	}
	c.request = direction{limit: t.MaxMessageSize, count: t.Observer.RequestMessages, text: isText, gzip: usesGzip(head)}
	c.response = direction{limit: t.MaxMessageSize, count: t.Observer.ResponseMessages, text: isText || acceptsText(head)}
	kind := grpcwire.Web
	if c.response.text {
		kind = grpcwire.WebText
	}
	c.contentType = kind + subtype[:min(len(subtype), maxSubtype)]
	s.Handle(c)
	if strings.EqualFold(head.Fields.Get("expect"), "100-continue") { // a gRPC server would never say so
		s.WriteHead(b, &stream.Head{Status: http.StatusContinue}, false)
	}

	head.Target, _, _ = strings.Cut(head.Target, "?")
	head.Length = stream.UnknownLength
	head.Fields = head.Fields.Without("content-type", "content-length", "expect", "host", "te", "x-grpc-web")
	head.Add("content-type", head.Join(grpcwire.Native, subtype))
	head.Add("te", "trailers")
	if head.Authority == "" {
		head.Authority = "localhost"
	}
	return c
}

func usesGzip(head *stream.Head) bool { return head.Fields.Get("grpc-encoding") == "gzip" }

func acceptsText(head *stream.Head) bool {
	for accepted := range strings.SplitSeq(head.Fields.Get("accept"), ",") {
		if accepted = strings.TrimSpace(accepted); grpcwire.IsWeb(accepted) {
			return grpcwire.Is(accepted, grpcwire.WebText)
		}
	}
	return false
}
