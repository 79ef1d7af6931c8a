// Package grpcwire knows how gRPC and gRPC-Web look on the wire: their content
// types, statuses, timeouts and message prefixes.
package grpcwire

import (
	"strconv"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
)

// The content types, each of which may be followed by +subtype or ;parameters.
const (
	Native  = "application/grpc"
	Web     = "application/grpc-web"
	WebText = "application/grpc-web-text"
)

// Cut reports whether contentType is of this kind, and returns what follows it.
func Cut(contentType, kind string) (suffix string, ok bool) {
	if len(contentType) < len(kind) || !strings.EqualFold(contentType[:len(kind)], kind) {
		return "", false
	}
	suffix = contentType[len(kind):]
	return suffix, suffix == "" || suffix[0] == '+' || suffix[0] == ';'
}

// Is reports whether contentType is of this kind.
func Is(contentType, kind string) bool {
	_, ok := Cut(contentType, kind)
	return ok
}

// IsWeb reports whether contentType is gRPC-Web, binary or text.
func IsWeb(contentType string) bool { return Is(contentType, Web) || Is(contentType, WebText) }

// ParseStatus reads a grpc-status value. Whatever is not a defined code is Unknown.
func ParseStatus(value string) codes.Code {
	code, err := strconv.ParseUint(value, 10, 8)
	if err != nil || codes.Code(code) > codes.Unauthenticated {
		return codes.Unknown
	}
	return codes.Code(code)
}

var timeoutUnits = map[byte]time.Duration{
	'H': time.Hour, 'M': time.Minute, 'S': time.Second,
	'm': time.Millisecond, 'u': time.Microsecond, 'n': time.Nanosecond,
}

// Expired reports whether a grpc-timeout value is no longer than elapsed.
func Expired(timeout string, elapsed time.Duration) bool {
	if timeout == "" {
		return false
	}
	unit, ok := timeoutUnits[timeout[len(timeout)-1]]
	count, err := strconv.ParseUint(timeout[:len(timeout)-1], 10, 32)
	return ok && err == nil && time.Duration(count) <= elapsed/unit
}
