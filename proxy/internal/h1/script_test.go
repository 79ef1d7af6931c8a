package h1

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/splitproxy/splitproxy/internal/testkit"
	"github.com/splitproxy/splitproxy/proxy/internal/budget"
	"github.com/splitproxy/splitproxy/proxy/internal/link"
	"github.com/splitproxy/splitproxy/proxy/internal/panics"
	"github.com/splitproxy/splitproxy/proxy/internal/poll"
	"github.com/splitproxy/splitproxy/proxy/internal/socket"
	"github.com/splitproxy/splitproxy/proxy/internal/stream"
)

const testBudget = 1 << 30

// script is a connection that plays its input in pieces, and keeps the output.
type script struct {
	net.Conn
	pieces [][]byte
	output bytes.Buffer
	sock   *socket.Conn // if set, its writes are taken before each piece
}

func whole(input []byte) *script { return &script{pieces: [][]byte{input}} }

// split cuts input at one byte, and what follows into pieces of one size.
func split(input []byte, at uint16, piece uint8) *script {
	s := new(script)
	for size := int(at) % (len(input) + 1); len(input) > 0; size = int(piece)*int(piece) + 1 {
		size = min(size, len(input))
		s.pieces, input = append(s.pieces, input[:size]), input[size:]
	}
	return s
}

func (s *script) Read(p []byte) (int, error) {
	for s.sock != nil && s.sock.Backlog() > 0 && s.sock.Quiet() {
		runtime.Gosched()
	}
	for len(s.pieces) > 0 && len(s.pieces[0]) == 0 {
		s.pieces = s.pieces[1:]
	}
	if len(s.pieces) == 0 {
		return 0, io.EOF
	}
	n := copy(p, s.pieces[0])
	s.pieces[0] = s.pieces[0][n:]
	return n, nil
}

func (s *script) Write(p []byte) (int, error)    { return s.output.Write(p) }
func (*script) Close() error                     { return nil }
func (*script) SetReadDeadline(time.Time) error  { return nil }
func (*script) SetWriteDeadline(time.Time) error { return nil }

// message is a handler that keeps what one stream delivers.
type message struct {
	interim  []*stream.Head
	head     *stream.Head
	data     [][]byte
	trailers stream.Fields
	ended    bool
	err      error

	onEnd func(*stream.Batch, stream.Stream)
	// To close a stream twice, or to return its connection twice, panics.
	closed   chan error
	returned chan struct{}
}

func newMessage(onEnd func(*stream.Batch, stream.Stream)) *message {
	return &message{onEnd: onEnd, closed: make(chan error, 1), returned: make(chan struct{})}
}

func (m *message) OnHead(b *stream.Batch, s stream.Stream, head *stream.Head, end bool) {
	if head.Method == "" && head.Interim() {
		m.interim = append(m.interim, head.Clone())
		return
	}
	m.head = head.Clone()
	m.OnData(b, s, nil, end)
}

func (m *message) OnData(b *stream.Batch, s stream.Stream, p []byte, end bool) {
	if m.ended {
		panic("data follows the end")
	}
	if len(p) > 0 {
		m.data = append(m.data, bytes.Clone(p))
		s.Release(b, len(p))
	}
	if m.ended = end; end {
		m.onEnd(b, s)
	}
}

func (m *message) OnTrailers(b *stream.Batch, s stream.Stream, trailers stream.Fields) {
	m.trailers = trailers.Clone().Fields
	m.OnData(b, s, nil, m.head.Upgrade == "" || m.head.Method == "")
}

func (m *message) OnFault(b *stream.Batch, s stream.Stream, err error) {
	m.err = err
	s.Reset(b, stream.Broken)
}

func (m *message) OnClose(_ *stream.Batch, _ stream.Stream, err error) {
	m.closed <- err
	close(m.closed)
}

func (*message) OnSent(*stream.Batch, stream.Stream, int) {}
func (*message) OnHangUp(*stream.Batch, stream.Stream)    {}
func (m *message) Return(*Conn, bool)                     { close(m.returned) }

func (m *message) body() []byte { return bytes.Join(m.data, nil) }

// String leaves out what may depend on how the input was split: how much was
// delivered of a message whose defect can be found early.
func (m *message) String() string {
	if m.head == nil || errors.Is(m.err, errChunk) {
		return "refused"
	}
	var text strings.Builder
	for _, h := range append(m.interim, m.head) {
		fmt.Fprintf(&text, "%q %d %d %d %+v\n", []string{h.Method, h.Authority, h.Target, h.Phrase, h.Upgrade}, h.Version, h.Status, h.Length, h.Fields)
	}
	fmt.Fprintf(&text, "%q %+v %t %v", m.body(), m.trailers, m.ended, m.err)
	return text.String()
}

type starter interface{ Start(func(error)) }

// play runs a connection to its end, after which the budget must be whole.
func play(t *testing.T, peer *script, begin func(*socket.Conn, *budget.Budget) starter) {
	t.Helper()
	funds, sock := budget.New(testBudget), socket.New(poll.Portable(peer))
	peer.sock = sock
	if crash, ok := errors.AsType[*panics.Error](testkit.Await(begin(sock, funds).Start)); ok {
		t.Fatal(crash, crash.Stack)
	}
	if funds.Held() != 0 {
		t.Errorf("%d bytes are still charged", funds.Held())
	}
}

func clientLink(sock *socket.Conn, funds *budget.Budget) *link.Link {
	l := new(link.Link)
	l.Init(sock, funds, link.Client)
	return l
}
