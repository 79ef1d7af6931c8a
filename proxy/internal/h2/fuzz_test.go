package h2

import (
	"bytes"
	"errors"
	"io"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"github.com/splitproxy/splitproxy/internal/testkit"
	"github.com/splitproxy/splitproxy/proxy/internal/budget"
	"github.com/splitproxy/splitproxy/proxy/internal/link"
	"github.com/splitproxy/splitproxy/proxy/internal/panics"
	"github.com/splitproxy/splitproxy/proxy/internal/poll"
	"github.com/splitproxy/splitproxy/proxy/internal/socket"
	"github.com/splitproxy/splitproxy/proxy/internal/stream"
)

const fuzzBudget = 1 << 30

var (
	someRequest  = &stream.Head{Method: "POST", Scheme: "http", Target: "/a"}
	someResponse = &stream.Head{Status: 200}
	someTrailers = stream.Fields{{Name: "grpc-status", Value: "0"}}
)

// script is a connection that plays its input in pieces, and keeps the output.
type script struct {
	net.Conn
	input  []byte
	piece  int
	mu     sync.Mutex
	output bytes.Buffer
}

func (s *script) Read(p []byte) (int, error) {
	if len(s.input) == 0 {
		return 0, io.EOF
	}
	n := copy(p, s.input[:min(len(s.input), s.piece)])
	s.input = s.input[n:]
	return n, nil
}

func (s *script) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.output.Write(p)
}

func (*script) Close() error                     { return nil }
func (*script) SetReadDeadline(time.Time) error  { return nil }
func (*script) SetWriteDeadline(time.Time) error { return nil }

// echo returns what it receives, and checks what a relay relies on.
type echo struct {
	t    *testing.T
	open *sync.WaitGroup // panics if a stream is closed twice
}

func (e echo) OnHead(b *stream.Batch, s stream.Stream, head *stream.Head, end bool) {
	if strings.ContainsAny(head.Method+head.Target+head.Authority+head.Scheme+head.Upgrade, "\r\n\x00") {
		e.t.Errorf("delivered %+v", head)
	}
	if e.check(head.Fields); end {
		e.OnTrailers(b, s, nil)
	}
}

func (e echo) OnTrailers(b *stream.Batch, s stream.Stream, fields stream.Fields) {
	if e.check(fields); s.(*Stream).conn.server != nil {
		s.WriteTrailers(b, someTrailers)
	}
}

func (e echo) check(fields stream.Fields) {
	for _, f := range fields {
		if f.Name == "" || strings.ContainsAny(f.Name+f.Value, "\r\n\x00") {
			e.t.Errorf("delivered %+v", f)
		}
	}
}

func (echo) OnData(b *stream.Batch, s stream.Stream, p []byte, end bool) { s.WriteData(b, p, end) }
func (echo) OnSent(b *stream.Batch, s stream.Stream, n int)              { s.Release(b, n) }
func (echo) OnHangUp(*stream.Batch, stream.Stream)                       {}
func (echo) OnFault(b *stream.Batch, s stream.Stream, _ error)           { s.Reset(b, stream.Broken) }
func (e echo) OnClose(*stream.Batch, stream.Stream, error)               { e.open.Done() }

// play runs a connection to the end of its input. Whatever that was, each stream
// must close once, the budget must be whole, and the output must be HTTP/2.
func play(t *testing.T, input []byte, piece uint8, begin func(*socket.Conn, *budget.Budget, echo) *Conn) {
	peer := &script{input: input, piece: int(piece)*int(piece) + 1}
	funds, handler := budget.New(fuzzBudget), echo{t, new(sync.WaitGroup)}
	sock := socket.New(poll.Portable(peer))
	if crash, ok := errors.AsType[*panics.Error](testkit.Await(begin(sock, funds, handler).Start)); ok {
		t.Fatal(crash, crash.Stack)
	}
	handler.open.Wait()
	if funds.Held() != 0 || !funds.Growth.Take(fuzzBudget/2) {
		t.Errorf("%d bytes are still charged, or a window was not returned", funds.Held())
	}

	peer.mu.Lock()
	defer peer.mu.Unlock()
	framer := http2.NewFramer(nil, bytes.NewReader(bytes.TrimPrefix(peer.output.Bytes(), []byte(http2.ClientPreface))))
	framer.SetMaxReadFrameSize(maxFrameSize)
	framer.ReadMetaHeaders = hpack.NewDecoder(headerTableSize, nil)
	for {
		if _, err := framer.ReadFrame(); errors.Is(err, io.EOF) {
			return
		} else if err != nil {
			t.Fatalf("we wrote something malformed: %v", err)
		}
	}
}

func FuzzServer(f *testing.F) {
	addSeeds(f, stream.Fields{{Name: ":method", Value: "POST"}, {Name: ":scheme", Value: "http"}, {Name: ":path", Value: "/a"}})
	f.Fuzz(func(t *testing.T, input []byte, piece uint8) {
		play(t, input, piece, func(sock *socket.Conn, funds *budget.Budget, handler echo) *Conn {
			return NewServer(clientLink(sock, funds), &Server{MaxStreams: 4, HeaderTimeout: time.Minute, Refused: func(stream.Limit) {}, Accept: func(b *stream.Batch, s stream.Accepted, r stream.Request) {
				handler.open.Add(1)
				s.Handle(handler)
				s.WriteHead(b, someResponse, r.Err != nil || s.(*Stream).id%4 == 3)
				if r.Err == nil {
					handler.OnHead(b, s, r.Head, r.End)
				}
			}})
		})
	})
}

func FuzzClient(f *testing.F) {
	addSeeds(f, stream.Fields{{Name: ":status", Value: "200"}})
	f.Fuzz(func(t *testing.T, input []byte, piece uint8) {
		play(t, input, piece, func(sock *socket.Conn, funds *budget.Budget, handler echo) *Conn {
			conn := NewClient(sock, funds, quietClient)
			conn.link.Locked(func() {
				conn.settle(nil)
			})
			var b stream.Batch
			defer b.Flush()
			var streams []stream.Stream
			for i := range 3 {
				handler.open.Add(1)
				s, err := conn.Open(&b, someRequest, i == 2, handler, false)
				if err != nil {
					t.Fatal(err)
				}
				streams = append(streams, s)
			}
			for i, s := range streams {
				s.WriteData(&b, make([]byte, i*(initialWindow+10)), false)
			}
			return conn
		})
	})
}

func addSeeds(f *testing.F, head stream.Fields) {
	encode := func(fields stream.Fields) []byte {
		var block bytes.Buffer
		for _, field := range fields {
			_ = hpack.NewEncoder(&block).WriteField(hpack.HeaderField(field))
		}
		return block.Bytes()
	}
	headers := func(w *http2.Framer, id uint32, fields stream.Fields, end bool) error {
		return w.WriteHeaders(http2.HeadersFrameParam{StreamID: id, BlockFragment: encode(fields), EndHeaders: true, EndStream: end})
	}
	for _, write := range []func(w *http2.Framer) error{
		func(w *http2.Framer) error {
			return errors.Join(headers(w, 1, head, false), w.WriteData(1, false, []byte("hi")), headers(w, 1, someTrailers, true))
		},
		func(w *http2.Framer) error {
			return errors.Join(w.WriteSettings(http2.Setting{ID: http2.SettingInitialWindowSize, Val: 1}, http2.Setting{ID: http2.SettingHeaderTableSize}),
				headers(w, 1, head, false), w.WriteDataPadded(1, true, []byte("hello"), make([]byte, 3)),
				w.WriteWindowUpdate(1, 100), w.WriteWindowUpdate(0, 100), w.WriteSettingsAck())
		},
		func(w *http2.Framer) error {
			return errors.Join(w.WriteHeaders(http2.HeadersFrameParam{StreamID: 3, PadLength: 2, Priority: http2.PriorityParam{Weight: 1}}),
				w.WriteContinuation(3, true, encode(head)), w.WriteData(3, false, make([]byte, 100)),
				w.WriteRSTStream(3, http2.ErrCodeCancel), w.WritePing(false, [8]byte{}))
		},
		func(w *http2.Framer) error {
			return errors.Join(headers(w, 1, append(stream.Fields{{Name: "content-length", Value: "2"}}, head...), false),
				w.WritePriority(5, http2.PriorityParam{}), w.WriteGoAway(1, http2.ErrCodeNo, nil), headers(w, 5, head, true))
		},
	} {
		var input bytes.Buffer
		w := http2.NewFramer(&input, nil)
		if err := errors.Join(w.WriteSettings(), write(w)); err != nil {
			f.Fatal(err)
		}
		f.Add(input.Bytes(), uint8(255))
		f.Add(append(input.Bytes(), "GET / HTTP/1.1\r\n"...), uint8(2))
	}
}

func clientLink(sock *socket.Conn, funds *budget.Budget) *link.Link {
	l := new(link.Link)
	l.Init(sock, funds, link.Client)
	return l
}
