package web

import (
	"net"
	"net/http"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/splitproxy/splitproxy/proxy/internal/h2"
)

// streamWriter is the http.ResponseWriter of an HTTP/2 stream. It holds the
// headers until there is data or a flush, and after that holds nothing.
type streamWriter struct {
	stream    *stream
	batch     h2.Batch
	header    http.Header
	pending   h2.Fields
	remaining int64 // of Content-Length, or negative
}

func (w *streamWriter) Header() http.Header { return w.header }

func (w *streamWriter) WriteHeader(status int) {
	w.pending = append(make(h2.Fields, 0, 1+len(w.header)), h2.Field{Name: ":status", Value: strconv.Itoa(status)})
	w.pending = appendFields(w.pending, w.header, "")
	if status < http.StatusOK {
		w.Flush()
	} else if length, err := strconv.ParseInt(w.header.Get("Content-Length"), 10, 64); err == nil {
		w.remaining = length
	}
}

func appendFields(fields h2.Fields, header http.Header, prefix string) h2.Fields {
	for name, values := range header {
		if name, ok := strings.CutPrefix(name, prefix); ok && httpguts.ValidHeaderFieldName(name) {
			name = strings.ToLower(name)
			for _, value := range values {
				fields = append(fields, h2.Field{Name: name, Value: value})
			}
		}
	}
	return fields
}

func (w *streamWriter) sendPending(end bool) {
	if w.pending != nil {
		w.stream.h2.WriteHeaders(&w.batch, w.pending, end)
		w.pending = nil
	}
}

func (w *streamWriter) Flush() {
	w.sendPending(false)
	w.batch.Flush()
}

// Write waits until p has left the stream. The last byte of a known length ends
// the stream, which saves a frame and a system call.
func (w *streamWriter) Write(p []byte) (int, error) {
	st := w.stream
	if len(p) == 0 || st.request.Method == http.MethodHead {
		return len(p), nil
	}
	w.remaining -= int64(len(p))
	st.mu.Lock()
	st.unsent += len(p)
	st.mu.Unlock()
	w.sendPending(false)
	st.h2.WriteData(&w.batch, p, w.remaining == 0)
	w.batch.Flush()

	st.mu.Lock()
	defer st.mu.Unlock()
	for st.unsent > 0 && !st.closed {
		st.changed.Wait()
	}
	if st.closed && st.ctx.Err() != nil {
		return 0, net.ErrClosed
	}
	return len(p), nil
}

func (w *streamWriter) finish() {
	trailers := appendFields(nil, w.header, http.TrailerPrefix)
	w.sendPending(len(trailers) == 0)
	if len(trailers) > 0 {
		w.stream.h2.WriteHeaders(&w.batch, trailers, true)
	} else {
		w.stream.h2.WriteData(&w.batch, nil, true)
	}
	w.batch.Flush()
}
