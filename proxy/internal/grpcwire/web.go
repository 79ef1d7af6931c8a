package grpcwire

import (
	"encoding/base64"
	"strings"

	"google.golang.org/grpc/codes"
)

// TextDecoder decodes a gRPC-Web text body. Its sender pads at every flush, so
// padding may stand anywhere, which base64.NewDecoder does not allow.
type TextDecoder struct {
	quantum [4]byte
	have    int
}

// Append adds the bytes that text completes to dst.
func (d *TextDecoder) Append(dst, text []byte) (_ []byte, err error) {
	for _, c := range text {
		if c == '\r' || c == '\n' {
			continue
		}
		d.quantum[d.have] = c
		if d.have++; d.have < len(d.quantum) {
			continue
		}
		d.have = 0
		if dst, err = base64.StdEncoding.AppendDecode(dst, d.quantum[:]); err != nil {
			return dst, err
		}
	}
	return dst, nil
}

// Between reports whether the body could end here.
func (d *TextDecoder) Between() bool { return d.have == 0 }

type TextEncoder struct {
	rest [3]byte
	have int
}

// Append adds the text that p completes to dst. It pads if p ends a message,
// which is where every client expects that.
func (e *TextEncoder) Append(dst, p []byte, ends bool) []byte {
	if e.have > 0 {
		n := copy(e.rest[e.have:], p)
		if e.have, p = e.have+n, p[n:]; e.have < len(e.rest) && !ends {
			return dst
		}
		dst = base64.StdEncoding.AppendEncode(dst, e.rest[:e.have])
	}
	whole := len(p)
	if !ends {
		whole -= len(p) % len(e.rest)
	}
	e.have = copy(e.rest[:], p[whole:])
	return base64.StdEncoding.AppendEncode(dst, p[:whole])
}

// Only this much of the trailers is searched for the status.
const maxTrailerBytes = 16 << 10

// WebStatus watches a gRPC-Web response body go by, to learn the call's status.
type WebStatus struct {
	Text bool

	decoder  TextDecoder
	scanner  Scanner
	trailers []byte
}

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
