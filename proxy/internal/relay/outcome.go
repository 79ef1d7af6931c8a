package relay

import (
	"net/http"

	"google.golang.org/grpc/codes"

	"github.com/splitproxy/splitproxy/proxy/internal/fault"
	"github.com/splitproxy/splitproxy/proxy/internal/grpcwire"
	"github.com/splitproxy/splitproxy/proxy/internal/observe"
	"github.com/splitproxy/splitproxy/proxy/internal/stream"
)

// outcome collects what the name of a request's result depends on.
type outcome struct {
	fault             *fault.Fault        // why we ended it
	grpcWeb           *grpcwire.WebStatus // watches a body that the backend has translated
	bytesIn, bytesOut int64
	code              codes.Code
	status            int16 // zero until the response has begun
	stated            bool  // code is the backend's
	native            bool  // the response's body is gRPC's
	left              bool  // the client did not stay for the end
	leftEarly         bool  // nor, if it left, for the beginning
}

func (o *outcome) noteHead(head *stream.Head, protocol observe.Protocol) {
	o.status = int16(head.Status)
	if protocol <= observe.GRPCWeb {
		o.noteStatus(head.Fields)
		o.native = grpcwire.Is(head.Fields.Get("content-type"), grpcwire.Native)
	}
}

func (o *outcome) noteStatus(fields stream.Fields) {
	if f := fields.Find("grpc-status"); f != nil {
		o.code, o.stated = grpcwire.ParseStatus(f.Value), true
	}
}

func (o *outcome) grpcResult(observe.Protocol) observe.Result {
	switch {
	case o.fault != nil:
		return observe.Result(o.fault.Code)
	case o.left:
		return observe.Result(codes.Canceled)
	case o.stated:
		return observe.Result(o.code)
	}
	return observe.Result(grpcwire.CodeOfHTTP(int(o.status)))
}

func (o *outcome) webResult(protocol observe.Protocol) observe.Result {
	switch {
	case protocol > observe.GRPCWeb:
	case o.stated:
		return observe.Result(o.code)
	case o.fault != nil || o.left:
		return o.grpcResult(protocol)
	case o.status == http.StatusOK && o.grpcWeb != nil:
		return observe.Result(o.grpcWeb.Code())
	}
	switch {
	case o.status == http.StatusSwitchingProtocols:
	case o.fault != nil && o.status == 0:
		return observe.Result(o.fault.Status)
	case o.fault != nil:
		return http.StatusBadGateway
	case o.left && (o.status == 0 || o.leftEarly):
		return observe.Abandoned
	}
	return observe.Result(o.status)
}

// served reports whether the backend has shown that it implements the method.
// The codes left out may come from what stands before its handlers.
func (o *outcome) served(result observe.Result) bool {
	if o.fault == nil && !o.left {
		switch codes.Code(result) {
		case codes.OK, codes.InvalidArgument, codes.NotFound, codes.AlreadyExists,
			codes.FailedPrecondition, codes.Aborted, codes.OutOfRange, codes.DataLoss:
			return true
		}
	}
	return o.status == http.StatusOK && o.bytesOut > 0 && o.native && o.grpcWeb == nil
}
