// Package grpcwire knows how gRPC and gRPC-Web look on the wire: their content
// types, statuses, timeouts and message prefixes.
package grpcwire

import (
	"math"
	"net/http"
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
	if contentType == kind {
		return "", true
	}
	if len(contentType) < len(kind) || !strings.EqualFold(contentType[:len(kind)], kind) {
		return "", false
	}
	suffix = contentType[len(kind):]
	return suffix, suffix == "" || suffix[0] == '+' || suffix[0] == ';'
}

func Is(contentType, kind string) bool {
	_, ok := Cut(contentType, kind)
	return ok
}

// StatusType returns the content type, as a string that may be kept, of a status
// that we make for a call of this type. connect-go insists on the call's codec.
func StatusType(call string) string {
	const maxType = 128
	if call == Native || call == Native+"+proto" || len(call) > maxType {
		return Native
	}
	return strings.Clone(call)
}

func IsWeb(contentType string) bool { return Is(contentType, Web) || Is(contentType, WebText) }

// ParseStatus reads a grpc-status value. Whatever is not a defined code is Unknown.
func ParseStatus(value string) codes.Code {
	code, err := strconv.ParseUint(value, 10, 8)
	if err != nil || codes.Code(code) > codes.Unauthenticated {
		return codes.Unknown
	}
	return codes.Code(code)
}

// CodeOfHTTP is gRPC's own reading of a response that has no grpc-status.
func CodeOfHTTP(status int) codes.Code {
	switch status {
	case http.StatusBadRequest:
		return codes.Internal
	case http.StatusUnauthorized:
		return codes.Unauthenticated
	case http.StatusForbidden:
		return codes.PermissionDenied
	case http.StatusNotFound:
		return codes.Unimplemented
	case http.StatusTooManyRequests, http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		return codes.Unavailable
	}
	return codes.Unknown
}

// Never is the Timeout of a call that has none.
const Never = time.Duration(math.MaxInt64)

const unitNames = "HMSmun"

var timeoutUnits = [...]time.Duration{time.Hour, time.Minute, time.Second, time.Millisecond, time.Microsecond, time.Nanosecond}

func Timeout(value string) time.Duration {
	if value == "" {
		return Never
	}
	unit := strings.IndexByte(unitNames, value[len(value)-1])
	count, err := strconv.ParseUint(value[:len(value)-1], 10, 32)
	if unit < 0 || err != nil || time.Duration(count) > Never/timeoutUnits[unit] {
		return Never
	}
	return time.Duration(count) * timeoutUnits[unit]
}

// FormatTimeout takes the finest unit in which eight digits are enough.
func FormatTimeout(d time.Duration) string {
	unit := len(timeoutUnits) - 1
	for d/timeoutUnits[unit] > 99_999_999 {
		unit--
	}
	return strconv.Itoa(int(max(d/timeoutUnits[unit], 0))) + unitNames[unit:unit+1]
}
