package testkit

import (
	"encoding/json"
	"io"
	"net/http"

	"github.com/coder/websocket"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
)

// Methods of every Backend. Any other is UNIMPLEMENTED.
const (
	// EchoMethod returns each message, and OK after the client's half-close.
	EchoMethod = "/testkit.Backend/Echo"
	// FailMethod ends as NOT_FOUND at once, with Trailers-Only.
	FailMethod = "/testkit.Backend/Fail"
	// WatchMethod sends headers, then reads and sends nothing until cancelled.
	WatchMethod = "/testkit.Backend/Watch"
	// EndlessMethod sends 16 KiB messages until cancelled.
	EndlessMethod = "/testkit.Backend/Endless"
)

// Paths of every Backend. Any other answers with a Seen in JSON.
const (
	// EchoPath reads the whole body, then returns it with the same content type.
	EchoPath = "/echo"
	// WatchPath sends an event stream's headers, then nothing until cancelled.
	WatchPath = "/watch"
	// SocketPath is a WebSocket that returns each message.
	SocketPath = "/socket"
)

// Seen is a web request as the backend received it.
type Seen struct {
	Proto, Method, Target, Host string
	Header                      http.Header
	Body                        string
}

func (b *Backend) serveGRPC(_ any, stream grpc.ServerStream) error {
	method, _ := grpc.MethodFromServerStream(stream)
	b.mu.Lock()
	handler := b.methods[method]
	b.mu.Unlock()
	if handler == nil {
		return status.Errorf(codes.Unimplemented, "unknown method %s", method)
	}
	defer b.run(&b.counts.Calls, method, metadata.ValueFromIncomingContext(stream.Context(), RunID))()
	return handler(stream)
}

// serveWeb avoids http.ServeMux, which redirects paths such as /a//b.
func (b *Backend) serveWeb(w http.ResponseWriter, r *http.Request) {
	b.mu.Lock()
	handler := b.paths[r.URL.Path]
	b.mu.Unlock()
	if handler == nil {
		handler = describe
	}
	defer b.run(&b.counts.Requests, r.Method, r.Header.Values(RunID))()
	handler(w, r)
}

func builtinMethods() map[string]func(grpc.ServerStream) error {
	return map[string]func(grpc.ServerStream) error{
		EchoMethod: func(stream grpc.ServerStream) error {
			return EachMessage(stream, func(message []byte) error { return stream.SendMsg(message) })
		},
		FailMethod: func(grpc.ServerStream) error {
			return status.Error(codes.NotFound, "no such thing")
		},
		WatchMethod: func(stream grpc.ServerStream) error {
			if err := stream.SendHeader(nil); err != nil {
				return err
			}
			<-stream.Context().Done()
			return status.FromContextError(stream.Context().Err()).Err()
		},
		EndlessMethod: func(stream grpc.ServerStream) error {
			for message := make([]byte, 16<<10); ; {
				if err := stream.SendMsg(message); err != nil {
					return err
				}
			}
		},
	}
}

func builtinPaths() map[string]http.HandlerFunc {
	return map[string]http.HandlerFunc{EchoPath: echoBody, WatchPath: watch, SocketPath: echoSocket}
}

func describe(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(Seen{r.Proto, r.Method, r.RequestURI, r.Host, r.Header, string(body)})
}

func echoBody(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	w.Header()["Content-Type"] = r.Header["Content-Type"]
	_, _ = w.Write(body)
}

func watch(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "text/event-stream")
	_ = http.NewResponseController(w).Flush()
	<-r.Context().Done()
}

func echoSocket(w http.ResponseWriter, r *http.Request) {
	socket, err := websocket.Accept(w, r, &websocket.AcceptOptions{InsecureSkipVerify: true})
	if err != nil {
		return
	}
	defer func() { _ = socket.CloseNow() }()
	socket.SetReadLimit(-1)
	for {
		kind, message, err := socket.Read(r.Context())
		if err != nil || socket.Write(r.Context(), kind, message) != nil {
			return
		}
	}
}
