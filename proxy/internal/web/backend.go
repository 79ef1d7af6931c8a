package web

import (
	"bufio"
	"errors"
	"io"
	"math"
	"net/http"

	"github.com/splitproxy/splitproxy/proxy/internal/h2"
	"github.com/splitproxy/splitproxy/proxy/internal/socket"
)

var errLargeReply = errors.New("the response's head is too large")

// Backend is an HTTP/1.1 connection to the backend.
type Backend struct {
	sock   *socket.Conn
	reader *bufio.Reader
	writer *bufio.Writer

	// allowance is how much more may be read. It is finite during a head.
	allowance int64
	// client is flushed before each read, which is just before we might wait.
	client http.Flusher
}

// NewBackend wraps a connection that has just been dialled.
func NewBackend(sock *socket.Conn) *Backend {
	b := &Backend{sock: sock, writer: bufio.NewWriter(sock)}
	b.reader = bufio.NewReader((*backendSource)(b))
	return b
}

// Quiet implements pool.Exclusive.
func (b *Backend) Quiet() bool { return b.reader.Buffered() == 0 && b.sock.Quiet() }

// Close implements pool.Exclusive.
func (b *Backend) Close() error { return b.sock.Close() }

// readResponse reads one head, and reports whether any of it had arrived.
func (b *Backend) readResponse(r *http.Request) (response *http.Response, begun bool, err error) {
	b.allowance = h2.MaxHeaderListSize
	if _, err := b.reader.Peek(1); err != nil {
		return nil, false, err
	}
	response, err = http.ReadResponse(b.reader, r)
	if err != nil && b.allowance <= 0 {
		err = errLargeReply
	}
	b.allowance = math.MaxInt64
	return response, true, err
}

// backendSource is what Backend.reader reads.
type backendSource Backend

func (s *backendSource) Read(p []byte) (int, error) {
	if s.allowance <= 0 {
		return 0, io.ErrUnexpectedEOF
	}
	if s.client != nil {
		s.client.Flush()
	}
	n, err := s.sock.Read(p)
	s.allowance -= int64(n)
	return n, err
}
