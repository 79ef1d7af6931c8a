package h1

import (
	"errors"
	"net/http"

	"github.com/splitproxy/splitproxy/proxy/internal/stream"
)

var (
	errRequestLine = malformed("the request line is not a method, a target and a version")
	errStatusLine  = malformed("the status line is not a version and a status")
	errTarget      = malformed("the request target is neither a path nor an http or https URL")
	errHost        = malformed("the Host header is missing, repeated or invalid")
	errFolded      = malformed("a header is folded over several lines")
	errName        = malformed("a header's name is not a token followed at once by a colon")
	errValue       = malformed("a header's value holds a control character")
	errLength      = malformed("Content-Length is not one number")
	errTwoFramings = malformed("Content-Length and Transfer-Encoding are both present")
	errNotChunked  = malformed("Transfer-Encoding does not end in chunked, or is used in HTTP/1.0")
	errChunk       = malformed("the body's chunked encoding is invalid")
	errCutShort    = malformed("the message ended before it was complete")

	errCoding  = &stream.Malformed{Status: http.StatusNotImplemented, Cause: "the only supported Transfer-Encoding is chunked"}
	errVersion = &stream.Malformed{Status: http.StatusHTTPVersionNotSupported, Cause: "the HTTP version is not 1.0 or 1.1"}

	errUnasked   = errors.New("the backend sent bytes that no request had asked for")
	errPeerReset = errors.New("the peer reset the connection")
	errSilent    = errors.New("one side closed, and the other stayed silent")
	errAbandoned = errors.New("the stream was abandoned")
)

func malformed(cause string) *stream.Malformed {
	return &stream.Malformed{Status: http.StatusBadRequest, Cause: cause}
}
