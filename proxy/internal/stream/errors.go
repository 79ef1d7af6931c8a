package stream

import "errors"

// MaxHeadSize limits a head or a list of trailers; docs/limits.md has the reason.
const MaxHeadSize = 256 << 10

var (
	// ErrHandover ends a codec's turn when the client begins another protocol
	// between requests. The socket stays open, with those bytes unread.
	ErrHandover = errors.New("the client has begun another protocol")
	// ErrNoRoom means that no further stream can be opened now.
	ErrNoRoom = errors.New("no connection has room for a stream")
	// ErrRefused closes a stream that the backend provably did not process.
	ErrRefused = errors.New("the backend did not process the stream")
	// ErrStale closes a stream whose reused connection ended before any byte of
	// a response. The backend may have closed it as idle, or may have run it.
	ErrStale = errors.New("a reused connection closed without a response")
	// ErrUnanswered is ErrStale for a new connection.
	ErrUnanswered = errors.New("a new connection closed without a response")
	// ErrNotUpgraded closes a stream whose backend did not switch as it was asked to.
	ErrNotUpgraded = errors.New("the backend did not upgrade the connection")
	// ErrClosed closes the streams of a connection that was closed from our side.
	ErrClosed = errors.New("the connection was closed")
)

// Limit is an error that names the limit that a stream or connection passed.
type Limit string

const (
	LimitHeaderSize    Limit = "header_size"
	LimitHeaderTimeout Limit = "header_timeout"
	LimitStreams       Limit = "streams"
	LimitCancellations Limit = "cancellations"
	LimitIdleFrames    Limit = "idle_frames"
	LimitBacklog       Limit = "backlog"
	LimitBudget        Limit = "buffer_budget"
	// LimitConnectionHeader counts HTTP/2 requests with a Connection field.
	LimitConnectionHeader Limit = "connection_header"
)

func (l Limit) Error() string { return "splitproxy: over the limit on " + string(l) }

// Malformed is a message that cannot be passed on. Its cause never quotes the
// message, so it may be logged.
type Malformed struct {
	// Status answers a request with this defect.
	Status int
	Cause  string
}

func (m *Malformed) Error() string { return m.Cause }

type Reason uint8

// The reasons that a peer acts on. Any other is Broken.
const (
	Broken Reason = iota
	Cancelled
	// Refused promises that the request was not processed.
	Refused
	Overloaded
	Insecure
	// Vanished ends a request as a server that has died would: with its
	// connection, unless that carries others.
	Vanished
)

// Reset closes a stream that either side reset.
type Reset struct {
	Reason Reason
	// Code is the protocol's own name for it.
	Code string
}

func (r Reset) Error() string { return "stream reset with " + r.Code }
