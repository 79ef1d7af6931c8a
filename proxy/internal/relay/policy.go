package relay

import (
	"github.com/splitproxy/splitproxy/proxy/internal/fault"
	"github.com/splitproxy/splitproxy/proxy/internal/grpcwire"
	"github.com/splitproxy/splitproxy/proxy/internal/observe"
	"github.com/splitproxy/splitproxy/proxy/internal/stream"
)

// Policy is all in which gRPC and web differ.
type Policy struct {
	pool string
	// The quarters of the buffer budget in which requests may wait for a
	// connection. Pages have more, so that a stuck gRPC server cannot stop them.
	waitingQuarters int

	// What is looked at on the way.
	readRequest  func(*exchange, *stream.Head)
	readResponse func(*exchange, *stream.Head) (pass bool)
	watchBody    func(x *exchange, p []byte, end bool) (_ []byte, cut bool)
	// pauses reports whether a client may rest after these bytes of its request.
	pauses     func(*exchange, []byte) bool
	endRequest func(x *exchange, b *stream.Batch, trailers stream.Fields)

	// When a request may be sent again.
	repeatable  func(*stream.Head) bool
	retryOn     error // stream.ErrRefused or stream.ErrStale
	maxAttempts uint8

	// How a failure is told, and how the result is named.
	tell func(*exchange, *stream.Batch, *fault.Fault)
	name func(*outcome, observe.Protocol) observe.Result
}

var (
	GRPC = &Policy{
		pool: "h2c", waitingQuarters: 2,
		readRequest: readCall, readResponse: dropInterim, watchBody: (*exchange).watchMessages,
		pauses: betweenMessages, endRequest: dropTrailers,
		repeatable: func(*stream.Head) bool { return true },
		retryOn:    stream.ErrRefused, maxAttempts: 5, // enough to step over several connections that retire together
		tell: tellStatus, name: (*outcome).grpcResult,
	}
	Web = &Policy{
		pool: "http1", waitingQuarters: 3,
		readRequest: readPage, readResponse: (*exchange).inspect, watchBody: (*exchange).watchPage,
		pauses: func(*exchange, []byte) bool { return false }, endRequest: (*exchange).forwardTrailers,
		repeatable: (*stream.Head).Repeatable,
		retryOn:    stream.ErrStale, maxAttempts: 2,
		tell: tellPage, name: (*outcome).webResult,
	}
	// Connect's streams are sent again as calls are, and fail as pages do.
	Connect = &Policy{
		pool: "connect", waitingQuarters: 2,
		readRequest: readPage, readResponse: (*exchange).inspect, watchBody: (*exchange).watchPage,
		pauses: betweenMessages, endRequest: (*exchange).forwardTrailers,
		repeatable: GRPC.repeatable,
		retryOn:    stream.ErrRefused, maxAttempts: GRPC.maxAttempts,
		tell: tellPage, name: (*outcome).webResult,
	}
)

func readCall(x *exchange, head *stream.Head) {
	x.timeout = grpcwire.Timeout(head.Fields.Get("grpc-timeout"))
	x.form.StatusType = grpcwire.StatusType(head.Fields.Get("content-type"))
}
func readPage(x *exchange, head *stream.Head) { x.form = fault.FormFor(head) }

func dropInterim(_ *exchange, head *stream.Head) bool { return !head.Interim() }

func betweenMessages(x *exchange, p []byte) bool {
	x.request.Skip(p)
	return x.request.Between()
}

// grpc-go answers a request's trailers by closing the connection that calls share.
func dropTrailers(x *exchange, b *stream.Batch, _ stream.Fields) { x.forward(b, nil, true) }

// tellStatus ends a call with a status rather than a reset, which nginx would
// turn into a 502.
func tellStatus(x *exchange, b *stream.Batch, f *fault.Fault) {
	switch {
	case x.outcome.status == 0:
		x.client.WriteHead(b, f.TrailersOnly(x.form.StatusType), true)
	case f == fault.ShuttingDown && !x.response.Between():
		// Clients read a status or a reset inside a message as INTERNAL. The
		// close of the connection, which follows, they read as UNAVAILABLE.
	default:
		x.client.WriteTrailers(b, f.Trailers())
	}
}

// tellPage breaks a response that has begun, so that it cannot look whole.
func tellPage(x *exchange, b *stream.Batch, f *fault.Fault) {
	if x.outcome.status != 0 {
		x.client.Reset(b, stream.Broken)
		return
	}
	head, body := f.Web(x.form)
	x.client.WriteHead(b, head, len(body) == 0)
	x.client.WriteData(b, body, true)
}
