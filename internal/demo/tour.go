package demo

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/coder/websocket"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

const (
	tourTimeout = 20 * time.Second
	greeting    = "hello"
)

const nextSteps = `
The client mixed protocols on one port. The server got web only as HTTP/1.1 and
gRPC only as HTTP/2, each on connections of its own.

Try next:
  http://%[1]s/ in a browser, for a live event stream and WebSocket
  curl -N http://%[1]s/events
  grpcurl -plaintext -d '{"text": "hello"}' %[1]s splitproxy.demo.Echo/Say
  curl -s http://%[2]s/metrics | grep ^splitproxy_requests

Press Ctrl-C to stop.
`

// Tour makes one call of each kind through a proxy that stands in front of the
// demo server, prints what the server saw of each, and says what to try next.
func Tour(ctx context.Context, out io.Writer, mainAddr, webAddr, adminAddr string) error {
	ctx, cancel := context.WithTimeout(ctx, tourTimeout)
	defer cancel()
	conn, err := grpc.NewClient("passthrough:///"+mainAddr, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	var h2cOnly http.Protocols
	h2cOnly.SetUnencryptedHTTP2(true)
	http1, h2c := &http.Client{Transport: &http.Transport{}}, &http.Client{Transport: &http.Transport{Protocols: &h2cOnly}}
	defer http1.CloseIdleConnections()
	defer h2c.CloseIdleConnections()

	stops := []struct {
		port, kind string
		call       func() (saw string, err error)
	}{
		{"main", "gRPC call", func() (string, error) { return talk(ctx, conn, sayMethod, 1) }},
		{"main", "gRPC stream", func() (string, error) { return talk(ctx, conn, chatMethod, 3) }},
		{"main", "web over HTTP/1.1", func() (string, error) { return get(ctx, http1, mainAddr+"/healthz", "ok") }},
		{"main", "web over HTTP/2", func() (string, error) { return get(ctx, h2c, mainAddr+"/healthz", "ok") }},
		{"main", "event stream", func() (string, error) { return get(ctx, http1, mainAddr+"/events", "data: tick 1") }},
		{"main", "WebSocket", func() (string, error) { return echoOnce(ctx, http1, mainAddr+"/ws") }},
		{"web", "web over HTTP/1.1", func() (string, error) { return get(ctx, http1, webAddr+"/healthz", "ok") }},
	}
	const row = "  %-5s %-18s %s\n"
	var report strings.Builder
	fmt.Fprintf(&report, "splitproxy stands in front of a demo server: main port %s, web port %s.\n\n", mainAddr, webAddr)
	fmt.Fprintf(&report, row, "PORT", "THE CLIENT SENT", "THE SERVER SAW")
	for _, stop := range stops {
		saw, err := stop.call()
		if err != nil {
			return fmt.Errorf("%s through the %s port: %w", stop.kind, stop.port, err)
		}
		fmt.Fprintf(&report, row, stop.port, stop.kind, saw)
	}
	fmt.Fprintf(&report, nextSteps, mainAddr, adminAddr)
	_, err = io.WriteString(out, report.String())
	return err
}

// talk sends messages to method and expects each one back. On the wire, a
// unary call is a stream of one message.
func talk(ctx context.Context, conn *grpc.ClientConn, method string, messages int) (string, error) {
	stream, err := conn.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, method)
	if err != nil {
		return "", err
	}
	for range messages {
		_ = stream.SendMsg(wrapperspb.String(greeting)) // RecvMsg reports the cause of a failure
	}
	_ = stream.CloseSend()
	var replies []string
	for {
		var reply message
		if err := stream.RecvMsg(&reply); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return "", err
		}
		replies = append(replies, reply.GetValue())
	}
	header, err := stream.Header()
	if err != nil {
		return "", err
	}
	return strings.Join(header.Get(sawHeader), ""), expect(strings.Join(replies, ""), strings.Repeat(greeting, messages))
}

func get(ctx context.Context, client *http.Client, target, firstLine string) (string, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+target, nil)
	if err != nil {
		return "", err
	}
	response, err := client.Do(request)
	if err != nil {
		return "", err
	}
	defer func() { _ = response.Body.Close() }()
	lines := bufio.NewScanner(response.Body)
	if !lines.Scan() && lines.Err() != nil {
		return "", lines.Err()
	}
	return response.Header.Get(sawHeader), expect(lines.Text(), firstLine)
}

func echoOnce(ctx context.Context, client *http.Client, target string) (string, error) {
	conn, response, err := websocket.Dial(ctx, "ws://"+target, &websocket.DialOptions{HTTPClient: client})
	if err != nil {
		return "", err
	}
	defer func() { _ = conn.Close(websocket.StatusNormalClosure, "") }()
	if err := conn.Write(ctx, websocket.MessageText, []byte(greeting)); err != nil {
		return "", err
	}
	_, reply, err := conn.Read(ctx)
	if err != nil {
		return "", err
	}
	return response.Header.Get(sawHeader), expect(string(reply), greeting)
}

func expect(got, want string) error {
	if got != want {
		return fmt.Errorf("the reply was %q, not %q", got, want)
	}
	return nil
}
