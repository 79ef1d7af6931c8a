package proxy_test

import (
	"bufio"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/splitproxy/splitproxy/internal/testkit"
)

// The starts of messages, up to their further header lines, and a whole body.
const (
	getHead     = "GET / HTTP/1.1\r\nHost: app.test\r\n"
	postHead    = "POST / HTTP/1.1\r\nHost: app.test\r\n"
	okHead      = "HTTP/1.1 200 OK\r\n"
	inChunks    = "Transfer-Encoding: chunked\r\n\r\n"
	helloChunks = "5\r\nhello\r\n0\r\n\r\n"
	helloBody   = "Content-Length: 5\r\n\r\nhello"
)

// webTopologies leaves out message mode, which changes nothing for web requests.
var webTopologies = []topology{frameMode, clientTLS, backendTLS, chained}

// wire is one end of an HTTP/1 connection, which writes bytes as they are given
// and reads only canonical messages.
type wire struct {
	net.Conn
	reader *bufio.Reader
}

func newWire(conn net.Conn) wire { return wire{conn, bufio.NewReader(conn)} }

func (r *rig) wire(port string) wire {
	r.t.Helper()
	return newWire(r.dial(port))
}

func (w wire) Read(p []byte) (int, error) { return w.reader.Read(p) }

// send leaves a failed write for the next read to find, since the other end may
// have answered before it closed.
func (w wire) send(text string) wire {
	_, _ = io.WriteString(w.Conn, text)
	return w
}

// sendApart pauses between pieces, so that each is likely to be read alone.
func (w wire) sendApart(pieces ...string) wire {
	for _, piece := range pieces {
		w.send(piece)
		time.Sleep(200 * time.Microsecond)
	}
	return w
}

// trickle sends the first bytes of text one at a time.
func (w wire) trickle(text string) wire {
	n := min(len(text), 200)
	for i := range n {
		w.sendApart(text[i : i+1])
	}
	return w.send(text[n:])
}

func (w wire) closeWrite() {
	_ = w.Conn.(interface{ CloseWrite() error }).CloseWrite()
}

// head gives each message its own deadline, so that a long series does not fail
// for being slow.
func (w wire) head(t testing.TB) testkit.HTTP1 {
	t.Helper()
	_ = w.SetDeadline(time.Now().Add(testkit.Patience))
	m, err := testkit.ReadHead(w.reader)
	testkit.Check(t, err)
	return m
}

// next reads one whole message, which may be an interim response.
func (w wire) next(t testing.TB) testkit.HTTP1 {
	t.Helper()
	m := w.head(t)
	testkit.Check(t, m.ReadBody(w.reader))
	return m
}

// final reads the next response that is not an interim one.
func (w wire) final(t testing.TB) testkit.HTTP1 {
	t.Helper()
	for {
		if m := w.next(t); m.Status()/100 != 1 {
			return m
		}
	}
}

// wantEnd checks that the connection ends, however, with no further byte.
func (w wire) wantEnd(t testing.TB) {
	t.Helper()
	if rest, err := io.ReadAll(w); len(rest) > 0 || errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("read %.200q (%v), want the end of the connection", rest, err)
	}
}

// wireBackend is a web backend that fails the test on any request that is not
// canonical, or is the hidden one. Unless a target has a script, the reply's
// body is the request as it arrived.
type wireBackend struct {
	t testing.TB

	mu      sync.Mutex
	scripts map[string]wireScript
	whole   []string // the request lines that it has answered with no script
}

// wireScript takes over after a request's head. When it returns, the backend
// reads the connection's next request.
type wireScript func(w wire, request testkit.HTTP1)

func (top topology) startWire(t testing.TB, options ...func(*rig)) (*rig, *wireBackend) {
	t.Helper()
	b := &wireBackend{t: t, scripts: map[string]wireScript{}}
	return top.start(t, append(options, b.standBehind)...), b
}

func (b *wireBackend) standBehind(r *rig) {
	listener := listen(r.t)
	r.config.Backend = listener.Addr().String()
	if r.backendTLS {
		listener, r.config.Backend = tls.NewListener(listener, r.serverTLS), "https://"+r.config.Backend
	}
	var running sync.WaitGroup
	running.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			running.Go(func() { b.serve(newWire(conn)) })
		}
	})
	r.t.Cleanup(func() {
		_ = listener.Close()
		running.Wait()
	})
}

func (b *wireBackend) serve(w wire) {
	defer func() { _ = w.Close() }()
	// After a hang-up the proxy may try a TLS hello, to find the cause.
	first, err := w.reader.Peek(1)
	if err == nil && first[0] == 0x16 {
		return
	}
	for err == nil {
		_ = w.SetDeadline(time.Now().Add(2 * testkit.Patience))
		err = b.serveOne(w)
	}
	if errors.Is(err, testkit.ErrNotCanonical) {
		b.t.Errorf("at the backend: %v", err)
	}
}

func (b *wireBackend) serveOne(w wire) error {
	request, err := testkit.ReadHead(w.reader)
	if err != nil {
		return err
	}
	if request.Target() == "/hidden" {
		b.t.Error("the backend read a hidden request")
	}
	b.mu.Lock()
	script := b.scripts[request.Target()]
	b.mu.Unlock()
	if script != nil {
		script(w, request)
		return nil
	}
	if err := request.ReadBody(w.reader); err != nil {
		return err
	}
	b.mu.Lock()
	b.whole = append(b.whole, request.Start)
	b.mu.Unlock()
	w.send(mirror(request))
	return nil
}

// script returns the target at which the backend runs it.
func (b *wireBackend) script(script wireScript) (target string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	target = fmt.Sprint("/script/", len(b.scripts))
	b.scripts[target] = script
	return target
}

// replying returns the target at which the backend answers with these bytes.
func (b *wireBackend) replying(reply string) (target string) {
	return b.script(func(w wire, _ testkit.HTTP1) { w.send(reply) })
}

// answered returns the request lines of whole requests since it was last called.
func (b *wireBackend) answered() (lines []string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	lines, b.whole = b.whole, nil
	return lines
}

// mirror returns a response whose body is the request.
func mirror(request testkit.HTTP1) string {
	body := request.Start + "\r\n" + fieldLines(request.Fields) + "\r\n"
	switch {
	case request.Values("Transfer-Encoding") == nil:
		body += request.Body
	case request.Body != "":
		body += fmt.Sprintf("%x\r\n%s\r\n", len(request.Body), request.Body)
		fallthrough
	default:
		body += "0\r\n" + fieldLines(request.Trailers) + "\r\n"
	}
	return fmt.Sprintf("%sContent-Length: %d\r\n\r\n%s", okHead, len(body), body)
}

func fieldLines(fields testkit.Fields) string {
	var lines strings.Builder
	for field := range slices.Chunk(fields, 2) {
		lines.WriteString(field[0] + ": " + field[1] + "\r\n")
	}
	return lines.String()
}

func parseWire(t testing.TB, text string) testkit.HTTP1 {
	t.Helper()
	reader := bufio.NewReader(strings.NewReader(text))
	m, err := testkit.ReadHead(reader)
	testkit.Check(t, err)
	testkit.Check(t, m.ReadBody(reader))
	return m
}

// mirrored returns the request that a wireBackend saw, from its reply.
func mirrored(t testing.TB, reply testkit.HTTP1) testkit.HTTP1 {
	t.Helper()
	if reply.Status() != 200 {
		t.Fatalf("got %q and %.200q, want the backend's reply", reply.Start, reply.Body)
	}
	return parseWire(t, reply.Body)
}

// asHTTP1 waits for a stream's reply, and returns it in the form of the others.
func asHTTP1(t testing.TB, s *testkit.Stream) testkit.HTTP1 {
	t.Helper()
	if !s.Wait().Ended {
		t.Fatalf("the stream was reset with %v after %q", s.Code, s.Headers)
	}
	return testkit.HTTP1{Start: "HTTP/2 " + s.Headers.Get(":status"), Fields: s.Headers[2:], Body: string(s.Body), Trailers: s.Trailers}
}

// endToEnd returns fields without those that each hop writes for itself.
func endToEnd(fields testkit.Fields) (kept testkit.Fields) {
	for field := range slices.Chunk(fields, 2) {
		switch strings.ToLower(field[0]) {
		case "content-length", "transfer-encoding", "x-forwarded-for", "x-forwarded-proto":
			continue
		case "connection":
			if field[1] == "close" || field[1] == "keep-alive" {
				continue
			}
		}
		kept = append(kept, field...)
	}
	return kept
}

// meaning is what must survive any hop: all but the framing, the reason phrase,
// the case of names, and the order of fields that have different names.
func meaning(m testkit.HTTP1) string {
	sorted := func(fields testkit.Fields) []testkit.Fields {
		pairs := slices.Collect(slices.Chunk(slices.Clone(fields), 2))
		for _, pair := range pairs {
			pair[0] = strings.ToLower(pair[0])
		}
		slices.SortStableFunc(pairs, func(a, b testkit.Fields) int { return strings.Compare(a[0], b[0]) })
		return pairs
	}
	if m.Status() != 0 {
		m.Start = fmt.Sprint(m.Status())
	}
	return fmt.Sprintf("%q %q body %q trailers %q", m.Start, sorted(endToEnd(m.Fields)), m.Body, sorted(m.Trailers))
}

func wantMessage(t testing.TB, got testkit.HTTP1, want string) {
	t.Helper()
	wantEqual(t, "message", meaning(got), meaning(parseWire(t, want)))
}

// eachDelivery runs test for each way that a message's bytes can arrive.
func (top topology) eachDelivery(test func(send func(wire, string) wire)) {
	test(wire.send)
	if top == frameMode || testkit.Full() {
		test(wire.trickle)
	}
}
