// Package fault is the table of errors that the proxy makes itself, each with
// its HTTP status and its gRPC code. No message shows an internal address.
package fault

import (
	"encoding/json"
	"errors"
	"net/http"
	"strconv"
	"strings"

	"google.golang.org/grpc/codes"

	"github.com/splitproxy/splitproxy/proxy/internal/grpcwire"
	"github.com/splitproxy/splitproxy/proxy/internal/stream"
)

type Fault struct {
	Status int
	Code   codes.Code
	// Limit labels the refusals metric, if a limit is the cause.
	Limit string
	Cause string
}

// Faults of the backend. 503 promises that the request never reached it, and so
// is safe to retry; 502 does not. None is Unimplemented, which AWS ALB takes for
// a sign of health.
var (
	Unreachable  = &Fault{http.StatusServiceUnavailable, codes.Unavailable, "", "the backend is unreachable"}
	TooLate      = &Fault{http.StatusServiceUnavailable, codes.Unavailable, "", "the proxy is shutting down"}
	ShuttingDown = TooLate.AfterSending()
	Lost         = &Fault{http.StatusBadGateway, codes.Unavailable, "", "the connection to the backend failed before it had answered in full"}
	NotUpgraded  = &Fault{http.StatusBadGateway, codes.Unavailable, "", "the backend did not upgrade the connection as it was asked to"}
	Crashed      = &Fault{http.StatusBadGateway, codes.Internal, "", "a fault in the proxy ended this call"}
	Expired      = &Fault{http.StatusGatewayTimeout, codes.DeadlineExceeded, "", "the call's deadline passed"}
	LargeReply   = &Fault{http.StatusBadGateway, codes.ResourceExhausted, string(stream.LimitHeaderSize), "the backend's headers are over the limit on header size, 256 KiB"}
)

// Gone is only recorded. The client gets no reply, as it would get none from the
// server, because an ingress tries another pod after silence and not after a status.
var Gone = &Fault{http.StatusServiceUnavailable, codes.Unavailable, "", "the backend has gone"}

// Faults of the request.
var (
	NeedsHTTP2 = &Fault{http.StatusHTTPVersionNotSupported, codes.Unavailable, "",
		"gRPC arrived over HTTP/1, but the hop in front must speak HTTP/2 to this port: " +
			"set backend-protocol: GRPC (ingress-nginx), grpc_pass (nginx), konghq.com/protocol: grpc (Kong) or appProtocol: kubernetes.io/h2c"}
	NeedsTLS      = &Fault{http.StatusForbidden, codes.PermissionDenied, "", "this port takes only TLS (SPLITPROXY_TLS_REQUIRED or SPLITPROXY_TLS_CLIENT_CA_FILE)"}
	NoTunnels     = &Fault{http.StatusNotImplemented, codes.Internal, "", "CONNECT is supported only for WebSockets"}
	NotText       = &Fault{http.StatusBadRequest, codes.Internal, "", "the request body is not valid base64"}
	NotGzip       = &Fault{http.StatusBadRequest, codes.Internal, "", "a compressed message is not valid gzip"}
	CutMessage    = &Fault{http.StatusBadRequest, codes.Internal, "", "the request body ends inside a message"}
	SlowRequest   = &Fault{http.StatusRequestTimeout, codes.DeadlineExceeded, string(stream.LimitHeaderTimeout), "the request's headers took too long (SPLITPROXY_HEADER_TIMEOUT)"}
	WantsTLS      = &Fault{http.StatusForbidden, codes.PermissionDenied, "", "this port redirects plaintext to TLS, and this request cannot be redirected (SPLITPROXY_TLS_REDIRECT)"}
	ForeignOrigin = &Fault{http.StatusForbidden, codes.PermissionDenied, "", "this origin may not make gRPC-Web calls (SPLITPROXY_GRPC_WEB_ORIGINS)"}
)

// Refusals, which name their limit.
var (
	Connections   = refusal("connections", "too many connections (SPLITPROXY_MAX_CONNECTIONS)")
	Calls         = refusal("calls", "too many open gRPC calls (SPLITPROXY_MAX_CALLS)")
	WebRequests   = refusal("web_requests", "too many open web requests (SPLITPROXY_MAX_WEB_REQUESTS)")
	BufferBudget  = refusal(string(stream.LimitBudget), "the buffer budget is spent (SPLITPROXY_BUFFER_BUDGET)")
	MessageBudget = refusal("message_budget", "the message budget is spent (SPLITPROXY_MESSAGE_BUDGET)")
	MessageSize   = refusal("message_size", "a message is over the size limit (SPLITPROXY_MAX_MESSAGE_SIZE)")
	Cancellations = refusal(string(stream.LimitCancellations), "this connection is over the limit on cancellations")
	LargeRequest  = &Fault{http.StatusRequestHeaderFieldsTooLarge, codes.ResourceExhausted, string(stream.LimitHeaderSize),
		"the request is over the limit on header size: 256 KiB, or the backend's if that is lower"}
)

func refusal(limit, cause string) *Fault {
	return &Fault{http.StatusServiceUnavailable, codes.ResourceExhausted, limit, cause}
}

func (f *Fault) Error() string { return "splitproxy: " + f.Cause }

// OfRequest returns the fault for the error with which a codec refuses a request.
func OfRequest(err error) *Fault {
	if err == nil {
		return nil
	}
	if f, ok := errors.AsType[*Fault](err); ok {
		return f
	}
	if m, ok := errors.AsType[*stream.Malformed](err); ok {
		return &Fault{m.Status, codes.Internal, "", "the request is malformed: " + m.Cause}
	}
	switch {
	case errors.Is(err, stream.LimitHeaderSize):
		return LargeRequest
	case errors.Is(err, stream.LimitHeaderTimeout):
		return SlowRequest
	}
	return Cancellations
}

// resetCodes is the gRPC protocol's own reading of a reset.
var resetCodes = [...]codes.Code{
	stream.Broken:     codes.Internal,
	stream.Cancelled:  codes.Canceled,
	stream.Refused:    codes.Unavailable,
	stream.Overloaded: codes.ResourceExhausted,
	stream.Insecure:   codes.PermissionDenied,
}

// OfBackend returns the fault for the error that closed a backend's stream.
func OfBackend(err error) *Fault {
	if f, ok := errors.AsType[*Fault](err); ok {
		return f
	}
	if reset, ok := errors.AsType[stream.Reset](err); ok {
		return &Fault{http.StatusBadGateway, resetCodes[reset.Reason], "", "the backend's " + reset.Error()}
	}
	if m, ok := errors.AsType[*stream.Malformed](err); ok {
		return &Fault{http.StatusBadGateway, codes.Unavailable, "", "the backend's response is malformed: " + m.Cause}
	}
	switch {
	case errors.Is(err, stream.LimitBudget):
		return BufferBudget
	case errors.Is(err, stream.LimitHeaderSize):
		return LargeReply
	case errors.Is(err, stream.ErrNotUpgraded):
		return NotUpgraded
	}
	return Lost
}

// GaveWay returns the fault for a request that has lost its slot under this limit.
func (f *Fault) GaveWay() *Fault {
	return &Fault{http.StatusRequestTimeout, f.Code, f.Limit, "the request fell silent before its end, and gave way: " + f.Cause}
}

// AfterSending returns the fault for a request that may have reached the backend.
func (f *Fault) AfterSending() *Fault {
	if f.Status != http.StatusServiceUnavailable {
		return f
	}
	return &Fault{http.StatusBadGateway, f.Code, f.Limit, f.Cause}
}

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

// Form is the kind of error that a client can read. It holds nothing that was only lent.
type Form struct {
	// StatusType is set for a client that reads a gRPC status, and is its content type.
	StatusType             string
	native, json, headOnly bool
}

func FormFor(request *stream.Head) Form {
	const maxType = 128
	contentType := request.Fields.Get("content-type")
	form := Form{headOnly: request.Method == http.MethodHead}
	switch {
	case request.Method == http.MethodConnect: // to which a 200, as gRPC-Web's errors have, would open a tunnel
	case grpcwire.IsWeb(contentType):
		form.StatusType = strings.Clone(contentType[:min(len(contentType), maxType)])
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
	case form.StatusType != "":
		return f.TrailersOnly(form.StatusType), nil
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
