package h2

import (
	"errors"
	"fmt"

	"golang.org/x/net/http2"
)

var (
	// ErrHandover ends Run when the client begins another protocol on an idle
	// connection. The socket stays open, with those bytes unread.
	ErrHandover = errors.New("the client left HTTP/2 for another protocol")
	// ErrHTTP1 ends a connection whose backend answers the preface in HTTP/1.
	ErrHTTP1 = errors.New("the backend answered in HTTP/1")
	// ErrRefused closes a stream that the backend provably did not process.
	ErrRefused = errors.New("the backend did not process the stream")
	// ErrUnavailable means that a connection can take no further stream now.
	ErrUnavailable = errors.New("the connection takes no more streams")
	// ErrClosed closes the streams of a connection that was closed from our side.
	ErrClosed = errors.New("the connection was closed")
)

// Limit is an error that names the limit that a stream or connection passed.
type Limit string

// The limits that this package enforces.
const (
	LimitHeaderSize    Limit = "header_size"
	LimitHeaderTimeout Limit = "header_timeout"
	LimitStreams       Limit = "streams"
	LimitCancellations Limit = "cancellations"
	LimitIdleFrames    Limit = "idle_frames"
	LimitBacklog       Limit = "backlog"
	LimitBudget        Limit = "buffer_budget"
)

func (l Limit) Error() string { return "splitproxy: over the limit on " + string(l) }

// Reset closes a stream that either side reset.
type Reset http2.ErrCode

func (r Reset) Error() string { return fmt.Sprintf("stream reset with %v", http2.ErrCode(r)) }

// protocolError is a peer's fault that ends the connection with a GOAWAY.
type protocolError struct {
	code   http2.ErrCode
	reason string
}

func (e protocolError) Error() string { return fmt.Sprintf("%v: %s", e.code, e.reason) }

func violation(reason string) error { return protocolError{http2.ErrCodeProtocol, reason} }
