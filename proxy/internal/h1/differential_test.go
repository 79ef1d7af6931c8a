package h1

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"github.com/splitproxy/splitproxy/proxy/internal/budget"
	"github.com/splitproxy/splitproxy/proxy/internal/h2"
	"github.com/splitproxy/splitproxy/proxy/internal/socket"
	"github.com/splitproxy/splitproxy/proxy/internal/stream"
)

// Whatever we write for a message that we accepted, net/http must read back as
// exactly that one message.

// replay writes a body as the relay would.
func (m *message) replay(b *stream.Batch, s stream.Stream) {
	for _, p := range m.data {
		s.WriteData(b, p, false)
	}
	if len(m.trailers) > 0 {
		s.WriteTrailers(b, m.trailers)
	} else {
		s.WriteData(b, nil, true)
	}
}

func (m *message) empty() bool { return len(m.data) == 0 && len(m.trailers) == 0 }

// checkRequest plays a backend that declines any upgrade, and so must see none
// of the tunnel's bytes.
func checkRequest(t *testing.T, m *message) {
	head, body := m.head, m.body()
	if head.Upgrade != "" && head.Length < 0 {
		return // the handler cannot tell where this body ended
	} else if head.Upgrade != "" {
		body = body[:head.Length]
	}
	backend := new(script)
	play(t, backend, func(sock *socket.Conn, funds *budget.Budget) starter {
		var b stream.Batch
		conn, reply := NewClient(sock, funds), newMessage(nil)
		s := conn.Open(&b, head, m.empty(), reply, reply)
		if s == nil {
			t.Fatal("the connection has ended")
		}
		if !m.empty() {
			m.replay(&b, s)
		}
		b.Flush()
		return conn
	})

	// net/http refuses some targets that we pass on, such as a bare %.
	written, method := backend.output.String(), head.Method
	if method == http.MethodConnect {
		method = http.MethodGet
	}
	rest, found := strings.CutPrefix(written, method+" "+head.Target+" HTTP/1.1\r\n")
	if !found || strings.ContainsAny(method+head.Target, " \t\r\n\x00") {
		t.Fatalf("the request line of %q", written)
	}
	wire := bufio.NewReaderSize(strings.NewReader(method+" / HTTP/1.1\r\n"+rest), len(written))
	got, err := http.ReadRequest(wire)
	if !readable(t, written, err) {
		return
	}
	if got.Host != head.Authority && (head.Authority != "" || got.Host != "localhost") {
		t.Errorf("the host is %q in %q", got.Host, written)
	}
	compareBody(t, written, got.Body, wire, body)
	if head.Version == stream.HTTP2 {
		got.Header.Del("Cookie")
		head.Fields = head.Fields.Without("cookie", "sec-websocket-key")
		got.Header.Del("Sec-WebSocket-Key")
	}
	compareFields(t, written, got.Header, head.Fields)
	if len(got.TransferEncoding) > 0 {
		compareFields(t, written, got.Trailer, m.trailers)
	}
}

func checkResponse(t *testing.T, m *message, request *stream.Head, version string) {
	method := strings.Replace(request.Method, http.MethodConnect, http.MethodGet, 1)
	text := method + " / " + version + "\r\nHost: a\r\n"
	client := whole(append(appendUpgrade([]byte(text), request), crlf...))
	play(t, client, func(sock *socket.Conn, funds *budget.Budget) starter {
		return NewServer(clientLink(sock, funds), &Server{KeepAlive: true, HeaderTimeout: time.Hour, Accept: func(b *stream.Batch, s stream.Accepted, _ stream.Request) {
			s.Handle(newMessage(func(*stream.Batch, stream.Stream) {}))
			for _, head := range m.interim {
				s.WriteHead(b, head, false)
			}
			end := m.empty() && m.head.Status != http.StatusSwitchingProtocols
			if s.WriteHead(b, m.head, end); !end {
				m.replay(b, s)
			}
		}})
	})

	written, heads := client.output.String(), []*stream.Head{m.head}
	if version == "HTTP/1.1" {
		heads = slices.Concat(m.interim, heads)
	}
	wire := bufio.NewReaderSize(strings.NewReader(written), len(written))
	for _, head := range heads {
		got, err := http.ReadResponse(wire, &http.Request{Method: method})
		if !readable(t, written, err) {
			return
		}
		if got.StatusCode != head.Status {
			t.Fatalf("the status is %d in %q", got.StatusCode, written)
		}
		compareFields(t, written, got.Header, head.Fields)
		if head.Status == http.StatusSwitchingProtocols {
			compareBody(t, written, wire, wire, m.body())
		} else if !head.Interim() {
			compareBody(t, written, got.Body, wire, m.body())
		}
		if len(got.TransferEncoding) > 0 {
			compareFields(t, written, got.Trailer, m.trailers)
		}
	}
}

// readable excuses one refusal: of a Trailer field that announces what we would
// drop from the trailers.
func readable(t *testing.T, written string, err error) bool {
	if err != nil && !strings.Contains(err.Error(), "bad trailer key") {
		t.Fatalf("%v in %q", err, written)
	}
	return err == nil
}

func compareBody(t *testing.T, written string, body, rest io.Reader, want []byte) {
	if got, err := io.ReadAll(body); err != nil || !bytes.Equal(got, want) {
		t.Fatalf("the body is %q, %v, not %q, in %q", got, err, want, written)
	}
	if surplus, _ := io.ReadAll(rest); len(surplus) > 0 {
		t.Fatalf("%q follows the message in %q", surplus, written)
	}
}

func compareFields(t *testing.T, written string, got http.Header, fields stream.Fields) {
	want := make(http.Header)
	for _, f := range fields {
		want.Add(f.Name, strings.Trim(f.Value, " \t"))
	}
	// net/http makes Cache-Control of Pragma.
	for _, names := range []http.Header{got, want} {
		for name := range names {
			f := stream.Field{Name: name}
			if !barredFromTrailers(&f) && !f.Is("cache-control") && !slices.Equal(got[name], want[name]) {
				t.Fatalf("%s is %q, not %q, in %q", name, got[name], want[name], written)
			}
		}
	}
}

// FuzzFromHTTP2 takes its requests from the real HTTP/2 codec, on whose checks
// the writer relies.
func FuzzFromHTTP2(f *testing.F) {
	const post = ":method=POST|:scheme=http|:path=/a|:authority=a.test"
	f.Add(post, []byte(nil), "")
	f.Add(post+"|cookie=a|x-a= 1|cookie=b|host=b.test", []byte("GET / HTTP/1.1\r\n\r\n"), "")
	f.Add(post+"|content-length=2|content-length=02", []byte("hi"), "x-t=1")
	f.Add(post+"|content-length=2|trailer=x-t|te=trailers", []byte("hi"), "x-t=1|content-length=7")
	f.Add(post+"|content-length=1", []byte("hi"), "")
	f.Add(post+"|transfer-encoding=chunked", []byte("0\r\n\r\n"), "")
	f.Add(post+"|x-a=1\r\nx-b: 2", []byte(nil), "")
	f.Add(":method=OPTIONS|:scheme=http|:path=*|host=", []byte(nil), "")
	f.Add(":method=CONNECT|:protocol=websocket|:scheme=http|:path=/|content-length=2|sec-websocket-key=a", []byte("hi"), "")
	f.Fuzz(func(t *testing.T, fields string, body []byte, trailers string) {
		var input bytes.Buffer
		w := http2.NewFramer(&input, nil)
		err := errors.Join(w.WriteSettings(), writeHeaders(w, fields, len(body) == 0 && trailers == ""))
		if len(body) > 0 {
			err = cmp.Or(err, w.WriteData(1, trailers == "", body))
		}
		if trailers != "" {
			err = cmp.Or(err, writeHeaders(w, trailers, true))
		}
		if err != nil {
			t.Fatal(err)
		}
		m := newMessage(func(*stream.Batch, stream.Stream) {})
		play(t, whole(input.Bytes()), func(sock *socket.Conn, funds *budget.Budget) starter {
			return h2.NewServer(clientLink(sock, funds), &h2.Server{MaxStreams: 1, Accept: func(b *stream.Batch, s stream.Accepted, r stream.Request) {
				if s.Handle(m); r.Err == nil {
					m.OnHead(b, s, r.Head, r.End)
				}
			}})
		})
		if m.ended && m.head.Target != "" { // a plain CONNECT has none, and is never forwarded
			checkRequest(t, m)
		}
	})
}

func writeHeaders(w *http2.Framer, fields string, end bool) error {
	var block bytes.Buffer
	encoder := hpack.NewEncoder(&block)
	for field := range strings.SplitSeq(fields, "|") {
		name, value, _ := strings.Cut(field, "=")
		_ = encoder.WriteField(hpack.HeaderField{Name: name, Value: value})
	}
	return w.WriteHeaders(http2.HeadersFrameParam{StreamID: 1, BlockFragment: block.Bytes(), EndHeaders: true, EndStream: end})
}
