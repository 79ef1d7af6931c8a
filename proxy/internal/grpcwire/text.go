package grpcwire

import (
	"encoding/base64"
	"errors"
	"io"
)

// ErrText reports a gRPC-Web text body that is not base64.
var ErrText = errors.New("the body is not valid base64")

// textDecoder decodes a gRPC-Web text body. Its sender pads at every flush, so
// padding may stand anywhere, which base64.NewDecoder does not allow.
type textDecoder struct {
	quantum [4]byte
	have    int
}

// Append adds the bytes that text completes to dst.
func (d *textDecoder) Append(dst, text []byte) ([]byte, error) {
	for _, c := range text {
		if c == '\r' || c == '\n' {
			continue
		}
		d.quantum[d.have] = c
		if d.have++; d.have < len(d.quantum) {
			continue
		}
		d.have = 0
		var decoded [3]byte
		n, err := base64.StdEncoding.Decode(decoded[:], d.quantum[:])
		if err != nil {
			return dst, ErrText
		}
		dst = append(dst, decoded[:n]...)
	}
	return dst, nil
}

type textReader struct {
	text    io.Reader
	decoder textDecoder
	pending []byte
	err     error
}

// NewTextReader decodes a gRPC-Web text body as it is read.
func NewTextReader(text io.Reader) io.Reader { return &textReader{text: text} }

func (r *textReader) Read(p []byte) (int, error) {
	for len(r.pending) == 0 && r.err == nil && len(p) > 0 {
		n, readErr := r.text.Read(p)
		if r.pending, r.err = r.decoder.Append(r.pending, p[:n]); r.err != nil {
			break
		}
		if r.err = readErr; errors.Is(readErr, io.EOF) && r.decoder.have > 0 {
			r.err = ErrText
		}
	}
	if len(r.pending) == 0 {
		return 0, r.err
	}
	n := copy(p, r.pending)
	r.pending = r.pending[n:]
	return n, nil
}
