// Package fault is the table of errors that the proxy makes itself, each with
// its HTTP status and its gRPC code. No message shows an internal address.
package fault

import (
	"errors"
	"net/http"

	"golang.org/x/net/http2"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/splitproxy/splitproxy/proxy/internal/h2"
)

// Fault is one way to fail a request.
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
	ShuttingDown = &Fault{http.StatusBadGateway, codes.Unavailable, "", "the proxy is shutting down"}
	Lost         = &Fault{http.StatusBadGateway, codes.Unavailable, "", "the connection to the backend failed before it had answered in full"}
	NotUpgraded  = &Fault{http.StatusBadGateway, codes.Unavailable, "", "the backend did not upgrade the connection as it was asked to"}
	Expired      = &Fault{http.StatusGatewayTimeout, codes.DeadlineExceeded, "", "the call's deadline passed"}
	LargeReply   = &Fault{http.StatusBadGateway, codes.ResourceExhausted, string(h2.LimitHeaderSize), "the backend's headers are over the limit on header size, 256 KiB"}
)

// Faults of the request.
var (
	NeedsHTTP2 = &Fault{http.StatusHTTPVersionNotSupported, codes.Unavailable, "",
		"gRPC arrived over HTTP/1, but the hop in front must speak HTTP/2 to this port: " +
			"set backend-protocol: GRPC (ingress-nginx), grpc_pass (nginx), konghq.com/protocol: grpc (Kong) or appProtocol: kubernetes.io/h2c"}
	NeedsTLS      = &Fault{http.StatusForbidden, codes.PermissionDenied, "", "this port takes only TLS (SPLITPROXY_TLS_REQUIRED or SPLITPROXY_TLS_CLIENT_CA_FILE)"}
	NoTunnels     = &Fault{http.StatusNotImplemented, codes.Internal, "", "CONNECT is supported only for WebSockets"}
	BrokenBody    = &Fault{http.StatusBadRequest, codes.Internal, "", "the request body is malformed or incomplete"}
	ForeignOrigin = &Fault{http.StatusForbidden, codes.PermissionDenied, "", "this origin may not make gRPC-Web calls (SPLITPROXY_GRPC_WEB_ORIGINS)"}
)

// Refusals, which name their limit.
var (
	Connections   = refusal("connections", "too many connections (SPLITPROXY_MAX_CONNECTIONS)")
	Calls         = refusal("calls", "too many open gRPC calls (SPLITPROXY_MAX_CALLS)")
	WebRequests   = refusal("web_requests", "too many open web requests (SPLITPROXY_MAX_WEB_REQUESTS)")
	BufferBudget  = refusal(string(h2.LimitBudget), "the buffer budget is spent (SPLITPROXY_BUFFER_BUDGET)")
	MessageBudget = refusal("message_budget", "the message budget is spent (SPLITPROXY_MESSAGE_BUDGET)")
	MessageSize   = refusal("message_size", "a message is over the size limit (SPLITPROXY_MAX_MESSAGE_SIZE)")
	Cancellations = refusal(string(h2.LimitCancellations), "this connection is over the limit on cancellations")
	LargeRequest  = &Fault{http.StatusRequestHeaderFieldsTooLarge, codes.ResourceExhausted, string(h2.LimitHeaderSize),
		"the request is over the limit on header size: 256 KiB, or the backend's if that is lower"}
)

func refusal(limit, cause string) *Fault {
	return &Fault{http.StatusServiceUnavailable, codes.ResourceExhausted, limit, cause}
}

func (f *Fault) Error() string { return "splitproxy: " + f.Cause }

// GRPCStatus lets grpc-go send a Fault as it would a status.
func (f *Fault) GRPCStatus() *status.Status { return status.New(f.Code, f.Error()) }

// OfRequest returns the fault for a limit that a request passed, or nil.
func OfRequest(over h2.Limit) *Fault {
	switch over {
	case "":
		return nil
	case h2.LimitHeaderSize:
		return LargeRequest
	}
	return Cancellations
}

// resetCodes is the gRPC protocol's own reading of RST_STREAM. The rest are Internal.
var resetCodes = map[http2.ErrCode]codes.Code{
	http2.ErrCodeCancel:             codes.Canceled,
	http2.ErrCodeEnhanceYourCalm:    codes.ResourceExhausted,
	http2.ErrCodeInadequateSecurity: codes.PermissionDenied,
}

// OfBackend returns the fault for the error that closed a backend's stream.
func OfBackend(err error) *Fault {
	if reset, ok := errors.AsType[h2.Reset](err); ok {
		code, ok := resetCodes[http2.ErrCode(reset)]
		if !ok {
			code = codes.Internal
		}
		return &Fault{http.StatusBadGateway, code, "", "the backend's " + reset.Error()}
	}
	switch {
	case errors.Is(err, h2.LimitBudget):
		return BufferBudget
	case errors.Is(err, h2.LimitHeaderSize):
		return LargeReply
	}
	return Lost
}
