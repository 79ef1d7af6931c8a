package web

import (
	"errors"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"time"
)

// requestBody lets another goroutine read a request's body, and lets the
// exchange end that reading before it returns, as net/http requires.
type requestBody struct {
	source io.ReadCloser
	atEOF  atomic.Bool
	broken atomic.Bool

	mu      sync.Mutex // held during a read
	stopped bool
}

func (b *requestBody) Read(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case b.atEOF.Load():
		return 0, io.EOF
	case b.stopped:
		return 0, http.ErrBodyReadAfterClose
	}
	n, err := b.source.Read(p)
	if errors.Is(err, io.EOF) {
		b.atEOF.Store(true)
	} else if err != nil {
		b.broken.Store(true)
	}
	return n, err
}

// Close does nothing: the body's reader does not decide when the exchange ends.
func (b *requestBody) Close() error { return nil }

func (b *requestBody) complete() bool { return b == nil || b.atEOF.Load() }

// stopReading interrupts a read that waits for the client, and forbids any more.
func (x *exchange) stopReading() {
	if x.body.complete() {
		return
	}
	if x.conn != nil {
		_ = x.conn.SetReadDeadline(time.Unix(1, 0))
	} else {
		_ = x.body.source.Close()
	}
	x.body.mu.Lock()
	defer x.body.mu.Unlock()
	x.body.stopped = true
}

// Most bodies are small, and a stream may wait for hours between two events, so
// a copy takes a large buffer only once a small one has proved too small.
type (
	smallBuffer [4 << 10]byte
	largeBuffer [32 << 10]byte
)

var (
	smallBuffers = sync.Pool{New: func() any { return new(smallBuffer) }}
	largeBuffers = sync.Pool{New: func() any { return new(largeBuffer) }}
)

// copyBody passes src to write, piece by piece. The final call has last set, and
// may have no bytes.
func copyBody(src io.Reader, write func(p []byte, last bool) error) error {
	small := smallBuffers.Get().(*smallBuffer)
	defer smallBuffers.Put(small)
	var large *largeBuffer
	defer func() {
		if large != nil {
			largeBuffers.Put(large)
		}
	}()
	for buffer := small[:]; ; {
		n, err := src.Read(buffer)
		last := errors.Is(err, io.EOF)
		if n > 0 || last {
			if err := write(buffer[:n], last); err != nil || last {
				return err
			}
		}
		if err != nil {
			return err
		}
		if large == nil && n > len(small)/2 {
			large = largeBuffers.Get().(*largeBuffer)
			buffer = large[:]
		}
	}
}
