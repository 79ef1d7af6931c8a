package e2e

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"testing"

	"github.com/coder/websocket"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/splitproxy/splitproxy/internal/testkit"
)

const payloadPath = "/payload"

// errWrongReply marks a reply that looked whole and was not what the server sent.
var errWrongReply = errors.New("wrong reply")

// kind is one sort of request in the mixed load. Each checks its whole reply.
type kind struct {
	name   string
	weight int
	send   func(c *client, ctx context.Context, id int) error
}

// steadyKinds leave nginx's connection to the pod fit for another request.
var steadyKinds = []kind{
	{"web GET", 8, (*client).get},
	{"web POST", 6, (*client).post},
	{"web gRPC-Web", 4, (*client).grpcWeb},
	{"web upload", 1, (*client).upload},
	{"web event stream", 2, (*client).events},
	{"gRPC unary", 14, (*client).unary},
	{"gRPC streaming", 6, (*client).streaming},
}

// wholeUploadKinds adds those that may cost a connection.
var wholeUploadKinds = slices.Concat(steadyKinds, []kind{
	{"web WebSocket", 2, (*client).webSocket},
	{"web chunked upload", 2, (*client).chunkedUpload},
	{"web abandoned event stream", 2, (*client).abandonedEvents},
	{"gRPC cancelled", 3, (*client).cancelled},
	{"gRPC ended early", 5, (*client).endedEarly},
})

// kinds adds replies that come before the end of their upload. After one, HAProxy
// drops its own client's connection unannounced, which fails the next request.
var kinds = slices.Concat(wholeUploadKinds, []kind{
	{"web refused upload", 2, (*client).refusedUpload},
	{"web early reply", 2, (*client).earlyReply},
})

func startBackend(t *testing.T) *testkit.Backend {
	return startBackendWith(t, testkit.BackendOptions{})
}

func startBackendWith(t *testing.T, options testkit.BackendOptions) *testkit.Backend {
	backend := testkit.StartBackend(t, options)
	backend.HandleWeb(payloadPath, func(w http.ResponseWriter, r *http.Request) {
		_, _ = w.Write(payloadFor(r))
	})
	serveStreams(backend)
	return backend
}

// payload is particular to id. Most are small, and one in 50 may exceed a window.
func payload(id int) []byte {
	var seed [32]byte
	copy(seed[:], strconv.Itoa(id))
	source := rand.NewChaCha8(seed)
	limit := uint64(3 << 10)
	if source.Uint64()%50 == 0 {
		limit = 200 << 10
	}
	data := make([]byte, 1+source.Uint64()%limit)
	_, _ = source.Read(data)
	return data
}

func payloadFor(r *http.Request) []byte {
	id, _ := strconv.Atoi(r.Header.Get(testkit.RunID))
	return payload(id)
}

func same(got, want []byte) error {
	if !bytes.Equal(got, want) {
		return fmt.Errorf("%w: %d bytes, %.24q, for %d bytes, %.24q", errWrongReply, len(got), got, len(want), want)
	}
	return nil
}

// client sends each kind of request, and never retries.
type client struct {
	url  string
	http *http.Client
	grpc *grpc.ClientConn
}

func newClient(t *testing.T, webAddr, grpcAddr string) *client {
	transport := &http.Transport{MaxIdleConnsPerHost: workers}
	t.Cleanup(transport.CloseIdleConnections)
	return &client{"http://" + webAddr, &http.Client{Transport: transport}, testkit.DialGRPC(t, grpcAddr, nil)}
}

func (c *client) get(ctx context.Context, id int) error {
	return c.web(ctx, id, http.MethodGet, payloadPath, "", nil, payload(id))
}

func (c *client) post(ctx context.Context, id int) error {
	body := payload(id)
	return c.web(ctx, id, http.MethodPost, testkit.EchoPath, "application/octet-stream", body, body)
}

func (c *client) grpcWeb(ctx context.Context, id int) error {
	body := testkit.Message(payload(id))
	return c.web(ctx, id, http.MethodPost, testkit.EchoPath, "application/grpc-web+proto", body, body)
}

// open returns once the response's headers have arrived. A negative length sends
// the body in chunks.
func (c *client) open(ctx context.Context, id int, method, path, contentType string, body []byte, length int) (*http.Response, error) {
	// net/http cannot rewind a wrapped body, so it never sends the request again.
	request, err := http.NewRequestWithContext(ctx, method, c.url+path, io.NopCloser(bytes.NewReader(body)))
	if err != nil {
		return nil, err
	}
	request.ContentLength = int64(length)
	request.Header.Set(testkit.RunID, strconv.Itoa(id))
	if contentType != "" {
		request.Header.Set("Content-Type", contentType)
	}
	return c.http.Do(request)
}

func (c *client) web(ctx context.Context, id int, method, path, contentType string, body, want []byte) error {
	response, err := c.open(ctx, id, method, path, contentType, body, len(body))
	if err != nil {
		return err
	}
	return checkReply(response, http.StatusOK, want)
}

func checkReply(response *http.Response, status int, want []byte) error {
	defer func() { _ = response.Body.Close() }()
	got, err := io.ReadAll(response.Body)
	if err != nil {
		return err
	}
	if response.StatusCode != status {
		return fmt.Errorf("%s: %.80q", response.Status, got)
	}
	if code := response.Header.Get("Grpc-Status"); code != "" { // how gRPC-Web fails
		return fmt.Errorf("grpc-status %s: %s", code, response.Header.Get("Grpc-Message"))
	}
	return same(got, want)
}

func (c *client) openSocket(ctx context.Context, id int) (*websocket.Conn, error) {
	socket, _, err := websocket.Dial(ctx, c.url+testkit.SocketPath, &websocket.DialOptions{
		HTTPClient: c.http,
		HTTPHeader: http.Header{testkit.RunID: {strconv.Itoa(id)}},
	})
	if err == nil {
		socket.SetReadLimit(-1)
	}
	return socket, err
}

func echoOnSocket(ctx context.Context, socket *websocket.Conn, message []byte) error {
	if err := socket.Write(ctx, websocket.MessageBinary, message); err != nil {
		return err
	}
	_, reply, err := socket.Read(ctx)
	if err != nil {
		return err
	}
	return same(reply, message)
}

func (c *client) webSocket(ctx context.Context, id int) error {
	socket, err := c.openSocket(ctx, id)
	if err != nil {
		return err
	}
	defer func() { _ = socket.Close(websocket.StatusNormalClosure, "") }()
	return echoOnSocket(ctx, socket, payload(id))
}

func named(ctx context.Context, id int) context.Context {
	return metadata.AppendToOutgoingContext(ctx, testkit.RunID, strconv.Itoa(id))
}

func (c *client) unary(ctx context.Context, id int) error {
	var reply []byte
	message := payload(id)
	if err := c.grpc.Invoke(named(ctx, id), testkit.EchoMethod, message, &reply); err != nil {
		return err
	}
	return same(reply, message)
}

// openCall starts a call and has its first message echoed.
func (c *client) openCall(ctx context.Context, id int, method string) (grpc.ClientStream, error) {
	stream, err := c.grpc.NewStream(named(ctx, id), &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, method)
	if err != nil {
		return nil, err
	}
	return stream, echoOnCall(stream, payload(id))
}

func echoOnCall(stream grpc.ClientStream, message []byte) error {
	_ = stream.SendMsg(message) // RecvMsg reports the cause of a failure
	var reply []byte
	if err := stream.RecvMsg(&reply); errors.Is(err, io.EOF) {
		return fmt.Errorf("%w: status OK in place of a message", errWrongReply)
	} else if err != nil {
		return err
	}
	return same(reply, message)
}

// finishCall has one more message echoed, half-closes, and expects OK.
func finishCall(stream grpc.ClientStream, message []byte) error {
	if err := echoOnCall(stream, message); err != nil {
		return err
	}
	_ = stream.CloseSend()
	return testkit.EachMessage(stream, func([]byte) error { return fmt.Errorf("%w: a message too many", errWrongReply) })
}

func (c *client) streaming(ctx context.Context, id int) error {
	stream, err := c.openCall(ctx, id, testkit.EchoMethod)
	if err != nil {
		return err
	}
	return finishCall(stream, payload(-id))
}

func (c *client) cancelled(ctx context.Context, id int) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	_, err := c.openCall(ctx, id, testkit.EchoMethod)
	return err
}

// endedEarly is a call that the server ends while the client is still sending.
func (c *client) endedEarly(ctx context.Context, id int) error {
	_, err := c.openCall(ctx, id, testkit.FailMethod)
	switch {
	case err == nil:
		return fmt.Errorf("%w: a message in place of NOT_FOUND", errWrongReply)
	case status.Code(err) == codes.NotFound:
		return nil
	}
	return err
}
