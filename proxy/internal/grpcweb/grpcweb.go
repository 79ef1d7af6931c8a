// Package grpcweb makes a gRPC-Web client's stream look like a native call's. It
// translates bytes as they pass, and so never holds a message.
package grpcweb

import (
	"net/http"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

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

const requestedHeaders = "access-control-request-headers"

// methodPath ends in a service, whose name has a capital, and its method.
var methodPath = regexp.MustCompile(`/[\w.]*[A-Z]\w*/\w+$`)

// IsPreflight reports whether a browser is asking about a gRPC-Web call. Most
// clients announce x-grpc-web. The headers of the rest, such as .NET's, count
// only on a method's path. Other preflights belong to the backend's own API.
func IsPreflight(head *stream.Head) bool {
	announces := func(name string) bool {
		return slices.ContainsFunc(head.Fields, func(f stream.Field) bool {
			return f.Is(requestedHeaders) && httpguts.HeaderValuesContainsToken([]string{f.Value}, name)
		})
	}
	if head.Method != http.MethodOptions || head.Fields.Get("origin") == "" {
		return false
	}
	path, _, _ := strings.Cut(head.Target, "?")
	return announces("x-grpc-web") || methodPath.MatchString(path) && !announces("connect-protocol-version") &&
		slices.ContainsFunc([]string{"grpc-accept-encoding", "grpc-encoding", "grpc-timeout", "x-user-agent"}, announces)
}

// Preflight returns the answer to a preflight, or nil if its origin is not allowed.
// The answer lasts as long as the request's head.
func (t *Translator) Preflight(request *stream.Head) *stream.Head {
	allowed := t.allowedOrigin(request)
	if allowed == "" {
		return nil
	}
	answer := &stream.Head{Status: http.StatusNoContent, Length: stream.UnknownLength}
	t.allow(answer, allowed)
	answer.Add("access-control-allow-methods", http.MethodPost)
	for _, f := range request.Fields {
		if f.Is(requestedHeaders) {
			answer.Add("access-control-allow-headers", f.Value)
		}
	}
	answer.Add("access-control-max-age", "600")
	return answer
}

// allowedOrigin returns what to tell the calling page, if it may read a response.
func (t *Translator) allowedOrigin(request *stream.Head) string {
	switch origin := request.Fields.Get("origin"); {
	case origin == "":
	case origin != "*" && slices.ContainsFunc(t.Origins, func(allowed string) bool { return strings.EqualFold(allowed, origin) }):
		return strings.Clone(origin)
	case slices.Contains(t.Origins, "*"):
		return "*"
	}
	return ""
}

func (t *Translator) allow(response *stream.Head, allowed string) {
	if len(t.Origins) == 0 {
		return
	}
	if allowed != "" {
		response.Fields = response.Fields.Without("access-control-allow-origin", "access-control-allow-credentials")
		exposed := []string{"grpc-status", "grpc-message"}
		for _, f := range response.Fields {
			exposed = append(exposed, f.Name)
		}
		slices.Sort(exposed)
		response.Add("access-control-expose-headers", strings.Join(slices.Compact(exposed), ", "))
		response.Add("access-control-allow-origin", allowed)
	}
	if allowed != "" && allowed != "*" {
		response.Add("access-control-allow-credentials", "true")
	}
	response.Add("vary", "Origin")
}
