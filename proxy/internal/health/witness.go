package health

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"github.com/splitproxy/splitproxy/proxy/internal/poll"
)

const (
	userAgent = "splitproxy-probe"
	maxAnswer = 64 << 10
	// moment is the wait for bytes that are on their way, if they come at all.
	moment = 100 * time.Millisecond
)

// witness is a connection that is kept open. While the server leaves it so, the
// server is still the one that was examined, and asking costs it nothing.
type witness struct {
	raw    net.Conn
	conn   net.Conn      // raw, or TLS over it
	in     *bufio.Reader // of conn
	framer *http2.Framer // nil unless it speaks HTTP/2
	spent  bool          // its answer has no clean end, or said that it is the last

	fallen atomic.Bool
	reader sync.WaitGroup
}

// answer is what a server said. Its status is zero if it spoke only of the connection.
type answer struct {
	status         int
	location, body string
}

// askHTTP1 sends OPTIONS, which is safe, and which a file server does not log as a
// missing file. The target is not *, which net/http answers ahead of any redirect
// and nginx calls invalid. The forwarded scheme leaves only redirects that no
// ingress could prevent.
func (w *witness) askHTTP1(host string) (answer, error) {
	// If this fails, the read says why.
	_, _ = fmt.Fprintf(w.conn, "OPTIONS / HTTP/1.1\r\nHost: %s\r\nUser-Agent: %s\r\nX-Forwarded-Proto: https\r\n\r\n", host, userAgent)
	response, err := http.ReadResponse(bufio.NewReader(io.LimitReader(w.in, maxAnswer)), nil)
	if err != nil {
		return answer{}, err
	}
	_ = w.raw.SetDeadline(time.Now().Add(moment))
	body, err := io.ReadAll(response.Body)
	w.spent = err != nil || response.Close
	return answer{response.StatusCode, response.Header.Get("Location"), string(body)}, nil
}

// greetHTTP2 exchanges settings, which no server takes for a request.
func (w *witness) greetHTTP2() error {
	w.framer = http2.NewFramer(w.conn, w.in)
	w.framer.SetMaxReadFrameSize(16 << 10)
	w.framer.ReadMetaHeaders, w.framer.MaxHeaderListSize = hpack.NewDecoder(4096, nil), maxAnswer
	_, _ = io.WriteString(w.conn, http2.ClientPreface)
	_ = w.framer.WriteSettings()
	_, err := w.readFrame()
	return err
}

// askHTTP2 is askHTTP1 for a connection that has been greeted.
func (w *witness) askHTTP2(host string) (got answer, err error) {
	var block bytes.Buffer
	encoder := hpack.NewEncoder(&block)
	for _, field := range [][2]string{{":method", "OPTIONS"}, {":scheme", "https"}, {":authority", host}, {":path", "/"}, {"user-agent", userAgent}} {
		_ = encoder.WriteField(hpack.HeaderField{Name: field[0], Value: field[1]})
	}
	_ = w.framer.WriteHeaders(http2.HeadersFrameParam{StreamID: 1, BlockFragment: block.Bytes(), EndStream: true, EndHeaders: true})
	for ended := false; !ended && len(got.body) < maxAnswer; {
		frame, err := w.readFrame()
		switch frame := frame.(type) {
		case nil:
			return got, err
		case *http2.MetaHeadersFrame:
			got.status, _ = strconv.Atoi(frame.PseudoValue("status"))
			ended = frame.StreamEnded() || got.status != http.StatusBadRequest
		case *http2.DataFrame:
			got.body += string(frame.Data())
			ended = frame.StreamEnded()
		case *http2.RSTStreamFrame:
			ended = true
		}
	}
	return got, nil
}

var errGoingAway = errors.New("the server sent GOAWAY")

func (w *witness) readFrame() (http2.Frame, error) {
	frame, err := w.framer.ReadFrame()
	if err != nil {
		return nil, err
	}
	switch frame := frame.(type) {
	case *http2.SettingsFrame:
		if !frame.IsAck() {
			_ = w.framer.WriteSettingsAck()
		}
	case *http2.PingFrame:
		if !frame.IsAck() {
			_ = w.framer.WritePing(true, frame.Data)
		}
	case *http2.GoAwayFrame:
		return nil, errGoingAway
	}
	return frame, nil
}

func (w *witness) state() tls.ConnectionState { return w.conn.(*tls.Conn).ConnectionState() }

func (w *witness) agreedOnHTTP2() bool { return w.state().NegotiatedProtocol == "h2" }

// endWith closes the connection if ctx ends before stop is called.
func (w *witness) endWith(ctx context.Context) (stop func() bool) {
	return context.AfterFunc(ctx, func() { _ = w.raw.Close() })
}

// awaitsMore tells why a hello has had no answer, by ending our side. A plaintext
// server was waiting for the rest of a request, and now gives up. A slow TLS
// server sends a record, or stays silent.
func (w *witness) awaitsMore() bool {
	const firstRecordType, lastRecordType = 0x14, 0x17
	if closeWrite(w.raw) != nil {
		return false
	}
	_ = w.raw.SetDeadline(time.Now().Add(answerTimeout))
	var first [1]byte
	_, err := w.raw.Read(first[:])
	return !isTimeout(err) && (first[0] < firstRecordType || first[0] > lastRecordType)
}

// speaksFirst reports whether the server sends before it is asked, as grpc-go does.
func (w *witness) speaksFirst() bool {
	_ = w.raw.SetDeadline(time.Now().Add(moment / 2))
	_, err := w.in.Peek(1)
	_ = w.raw.SetDeadline(time.Now().Add(answerTimeout))
	return err == nil
}

// guard reads until the server closes the connection, sends GOAWAY or speaks out
// of turn, and then calls fell. It runs under contain.
func (w *witness) guard(contain func(func()), fell func()) {
	_ = w.raw.SetDeadline(time.Time{})
	w.reader.Go(func() {
		contain(func() {
			if w.framer == nil {
				_, _ = w.in.ReadByte()
				return
			}
			for err := error(nil); err == nil; {
				_, err = w.readFrame()
			}
		})
		if !w.fallen.Swap(true) {
			fell()
		}
		w.hangUp()
	})
}

// stands reports whether the server still keeps the connection.
func (w *witness) stands() bool { return w != nil && !w.spent && !w.fallen.Load() }

// standsNow also asks the socket, so it knows of a close that guard has yet to read.
func (w *witness) standsNow() bool {
	quiet := true
	poll.ControlOf(w.raw, func(fd uintptr) {
		_, _, err := syscall.Recvfrom(int(fd), make([]byte, 1), syscall.MSG_PEEK)
		quiet = errors.Is(err, syscall.EAGAIN)
	})
	return quiet && w.stands()
}

func (w *witness) close() {
	if w == nil {
		return
	}
	w.fallen.Store(true)
	_ = w.raw.SetDeadline(time.Now()) // which ends guard, if it runs
	w.reader.Wait()
	w.hangUp()
}

// hangUp leaves no reset and no cut TLS stream behind, which servers log. It may be repeated.
func (w *witness) hangUp() {
	_ = w.raw.SetDeadline(time.Now().Add(moment))
	_, _ = closeWrite(w.conn), closeWrite(w.raw)
	_ = w.raw.SetDeadline(time.Now().Add(moment))
	_, _ = io.Copy(io.Discard, w.raw)
	_ = w.raw.Close()
}

func closeWrite(conn net.Conn) error {
	if half, ok := conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return errors.ErrUnsupported
}
