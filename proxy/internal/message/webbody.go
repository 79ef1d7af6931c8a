package message

import (
	"encoding/base64"
	"io"
	"net/http"

	"github.com/splitproxy/splitproxy/proxy/internal/grpcwire"
)

// webBody writes a gRPC-Web response body, and flushes it after each message.
// Text is padded only there, which is where every client expects it.
type webBody struct {
	w       http.ResponseWriter
	text    bool
	encoder io.WriteCloser // set within a text message
	scanner grpcwire.Scanner
}

func (b *webBody) Write(p []byte) (int, error) {
	ended := false
	for written := 0; written < len(p); {
		part := b.scanner.Next(p[written:])
		if err := b.writePart(p[written:written+part.Len], part.Ends); err != nil {
			return written, err
		}
		written += part.Len
		ended = ended || part.Ends
	}
	if ended {
		b.flush()
	}
	return len(p), nil
}

func (b *webBody) writePart(p []byte, ends bool) error {
	if !b.text {
		_, err := b.w.Write(p)
		return err
	}
	if b.encoder == nil {
		b.encoder = base64.NewEncoder(base64.StdEncoding, b.w)
	}
	_, err := b.encoder.Write(p)
	if ends {
		err, b.encoder = b.encoder.Close(), nil
	}
	return err
}

func (b *webBody) flush() { b.w.(http.Flusher).Flush() }
