package grpcwire

import (
	"strings"

	"google.golang.org/grpc/codes"
)

// Only this much of the trailers is searched for the status.
const maxTrailerBytes = 16 << 10

// WebStatus watches a gRPC-Web response body go by, to learn the call's status.
type WebStatus struct {
	// Text is set for a base64 body.
	Text bool

	decoder  TextDecoder
	scanner  Scanner
	trailers []byte
}

// Watch takes the next bytes of the body.
func (w *WebStatus) Watch(p []byte) {
	if w.Text {
		p, _ = w.decoder.Append(make([]byte, 0, len(p)), p) // a bad body has no status
	}
	for len(p) > 0 {
		part := w.scanner.Next(p)
		if part.Payload && w.scanner.Trailers() {
			w.trailers = append(w.trailers, p[:min(part.Len, maxTrailerBytes-len(w.trailers))]...)
		}
		p = p[part.Len:]
	}
}

// Code returns the status in the body's trailers, or Unknown.
func (w *WebStatus) Code() codes.Code {
	for line := range strings.Lines(string(w.trailers)) {
		if name, value, _ := strings.Cut(line, ":"); strings.EqualFold(name, "grpc-status") {
			return ParseStatus(strings.TrimSpace(value))
		}
	}
	return codes.Unknown
}
