package proxy_test

import (
	"bytes"
	"context"
	"encoding/base64"
	"net/http"
	"slices"
	"strings"
	"testing"

	"connectrpc.com/connect"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/splitproxy/splitproxy/internal/testkit"
)

func translating(origins ...string) func(*rig) {
	return func(r *rig) { r.config.GRPCWeb, r.config.GRPCWebOrigins = true, origins }
}

type text = wrapperspb.StringValue

func (c webClient) connect(method string, options ...connect.ClientOption) *connect.Client[text, text] {
	return connect.NewClient[text, text](&http.Client{Transport: c}, c.url+method, append(options, connect.WithGRPCWeb())...)
}

func TestGRPCWebUnaryCallsBecomeNative(t *testing.T) {
	over(t, bothModes, func(t *testing.T, top topology) {
		r := top.start(t, translating())
		r.backend.HandleGRPC("/test/Mirror", func(stream grpc.ServerStream) error {
			request, _ := metadata.FromIncomingContext(stream.Context())
			_, hasDeadline := stream.Context().Deadline()
			wantEqual(t, "the deadline arrives", hasDeadline, true)
			wantList(t, "x-forwarded-for", request["x-forwarded-for"], "127.0.0.1")
			_ = stream.SetHeader(metadata.MD{"x-header": request["x-note"]})
			stream.SetTrailer(metadata.MD{"x-trailer-bin": request["x-key-bin"]})
			return testkit.EachMessage(stream, func(message []byte) error { return stream.SendMsg(message) })
		})
		r.eachWebClient(func(t *testing.T, client webClient) {
			for _, options := range [][]connect.ClientOption{nil, {connect.WithSendGzip()}, {connect.WithProtoJSON()}} {
				request := connect.NewRequest(wrapperspb.String(padding(100 * kib)))
				request.Header()["X-Note"] = []string{"2", "1"}
				request.Header().Set("X-Key-Bin", connect.EncodeBinaryHeader([]byte{0, 255}))
				response, err := client.connect("/test/Mirror", options...).CallUnary(testkit.Context(client.t), request)
				testkit.Check(t, err)
				wantEqual(t, "echo", response.Msg.GetValue(), request.Msg.GetValue())
				wantList(t, "header", response.Header().Values("X-Header"), "2", "1")
				wantEqual(t, "trailer", response.Trailer().Get("X-Trailer-Bin"), request.Header().Get("X-Key-Bin"))
			}
			_, err := client.connect(testkit.FailMethod).CallUnary(testkit.Context(client.t), connect.NewRequest(&text{}))
			wantEqual(t, "error", err.Error(), "not_found: no such thing")
		})
		wantEqual(t, "web requests at the backend", r.backend.Counts().Requests, 0)
		r.waitMetric(9, "requests_total", "protocol=grpc-web", "result=OK")
		r.waitMetric(3, "requests_total", "protocol=grpc-web", "result=NotFound")
		r.waitMetric(12, "requests_total")
	})
}

func TestGRPCWebStreamsPassAtOnce(t *testing.T) {
	t.Parallel()
	r := frameMode.start(t, translating())
	more := make(chan bool, 1)
	r.backend.HandleGRPC("/test/Repeat", func(stream grpc.ServerStream) error {
		return testkit.EachMessage(stream, func(message []byte) error {
			for again := true; again; {
				_ = stream.SendMsg(message)
				select {
				case again = <-more:
				case <-stream.Context().Done():
					return nil
				}
			}
			return status.Error(codes.Aborted, "café\r\ngrpc-status: 0")
		})
	})
	r.eachWebClient(func(t *testing.T, client webClient) {
		open := func(ctx context.Context) *connect.ServerStreamForClient[text] {
			stream, err := client.connect("/test/Repeat").CallServerStream(ctx, connect.NewRequest(wrapperspb.String("tick")))
			testkit.Check(t, err)
			t.Cleanup(func() { _ = stream.Close() })
			wantEqual(t, "first message", stream.Receive() && stream.Msg().GetValue() == "tick", true)
			return stream
		}
		stream := open(testkit.Context(client.t))
		more <- true
		wantEqual(t, "second message", stream.Receive(), true)
		more <- false
		wantEqual(t, "third message", stream.Receive(), false)
		wantEqual(t, "error", stream.Err().Error(), "aborted: café\r\ngrpc-status: 0")

		ctx, cancel := context.WithCancel(testkit.Context(client.t))
		open(ctx)
		cancel()
		r.waitOpen(0)
	})
}

// decodeText decodes base64 in which any quantum may be padded.
func decodeText(t *testing.T, body string) (decoded []byte) {
	t.Helper()
	for quantum := range slices.Chunk([]byte(body), 4) {
		var err error
		decoded, err = base64.StdEncoding.AppendDecode(decoded, quantum)
		testkit.Check(t, err)
	}
	return decoded
}

// webStatus returns the status of a binary gRPC-Web reply, wherever it stands.
func webStatus(header http.Header, body []byte) string {
	_, trailers, _ := bytes.Cut(body, []byte("grpc-status:"))
	code, _, _ := strings.Cut(string(trailers), "\r\n")
	return header.Get("Grpc-Status") + strings.TrimSpace(code)
}

func TestGRPCWebText(t *testing.T) {
	t.Parallel()
	r := frameMode.start(t, translating())
	encode := base64.StdEncoding.EncodeToString
	r.eachWebClient(func(t *testing.T, client webClient) {
		// A client may encode its body in pieces, each with its own padding.
		for _, body := range []string{encode(hello), encode(hello[:4]) + encode(hello[4:])} {
			got := client.do("POST", testkit.EchoMethod, body, "Content-Type", "application/grpc-web-text")
			wantText(t, got.Header.Get("Content-Type"), "application/grpc-web-text")
			decoded := decodeText(t, got.body)
			trailers, echoed := bytes.CutPrefix(decoded, hello)
			if !echoed || len(trailers) < 5 || trailers[0] != 0x80 || !bytes.Equal(trailers[1:], testkit.Message(trailers[5:])[1:]) {
				t.Fatalf("got %q, want the message and a frame of trailers", decoded)
			}
			wantEqual(t, "status", webStatus(got.Header, trailers), "0")
		}

		// A stream's message must be decodable before the next one comes.
		r.backend.HandleGRPC("/test/Once", func(stream grpc.ServerStream) error {
			_ = stream.SendMsg([]byte("hello"))
			<-stream.Context().Done()
			return nil
		})
		response := client.open("POST", "/test/Once", strings.NewReader(encode(hello)), "Content-Type", "application/grpc-web-text+proto")
		var received []byte
		for len(received)%4 != 0 || !bytes.Equal(decodeText(t, string(received)), hello) {
			next := make([]byte, 1)
			_, err := response.Body.Read(next)
			testkit.Check(t, err)
			received = append(received, next...)
		}
	})
}

func TestGRPCWebFailuresAreGRPCStatuses(t *testing.T) {
	t.Parallel()
	r := frameMode.start(t, translating(), func(r *rig) { r.config.MaxMessageSize = kib })
	r.eachWebClient(func(t *testing.T, client webClient) {
		post := func(method string, body []byte, headers ...string) string {
			got := client.do("POST", method, string(body), append(headers, "Content-Type", "application/grpc-web+proto")...)
			return webStatus(got.Header, []byte(got.body))
		}
		wantEqual(t, "oversized message", post(testkit.EchoMethod, testkit.Message(make([]byte, kib+1))), "8")
		wantEqual(t, "cut message", post(testkit.EchoMethod, hello[:7]), "13")
		wantEqual(t, "deadline", post(testkit.WatchMethod, hello, "Grpc-Timeout", "20m"), "4")
		wantEqual(t, "unknown method", post("/test/Unknown", hello), "12")
		got := client.do("POST", testkit.EchoMethod, "not*base64", "Content-Type", "application/grpc-web-text")
		if code := webStatus(got.Header, decodeText(t, got.body)); code == "" || code == "0" {
			t.Errorf("bad base64 ended with status %q", code)
		}
	})
	r.backend.Kill()
	client := r.webClient(t, r.web, nil)
	_, err := client.connect(testkit.EchoMethod).CallUnary(testkit.Context(client.t), connect.NewRequest(&text{}))
	wantEqual(t, "code with the backend down", connect.CodeOf(err), connect.CodeUnavailable)
}

func TestGRPCWebOrigins(t *testing.T) {
	const page, other = "https://page.test", "https://other.test"
	for name, test := range map[string]struct {
		allowed             []string
		origin              string
		echoed, credentials string
	}{
		"none by default": {nil, page, "", ""},
		"listed":          {[]string{other, page}, page, page, "true"},
		"not listed":      {[]string{page}, other, "", ""},
		"only a prefix":   {[]string{page}, page + ".other.test", "", ""},
		"any":             {[]string{"*"}, page, "*", ""},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := frameMode.start(t, translating(test.allowed...))
			client := r.webClient(t, r.web, nil)
			preflight := client.do("OPTIONS", testkit.FailMethod, "", "Origin", test.origin,
				"Access-Control-Request-Method", "POST", "Access-Control-Request-Headers", "authorization,content-type,x-grpc-web")
			call := client.do("POST", testkit.FailMethod, string(hello), "Origin", test.origin, "Content-Type", "application/grpc-web+proto")
			for _, got := range []reply{preflight, call} {
				wantEqual(t, "allowed origin", got.Header.Get("Access-Control-Allow-Origin"), test.echoed)
				wantEqual(t, "credentials", got.Header.Get("Access-Control-Allow-Credentials"), test.credentials)
			}
			if test.echoed != "" {
				wantEqual(t, "preflight succeeds", preflight.StatusCode/100, 2)
				wantText(t, strings.ToLower(preflight.Header.Get("Access-Control-Allow-Headers")), "authorization", "x-grpc-web")
				wantText(t, strings.ToLower(strings.Join(call.Header.Values("Access-Control-Expose-Headers"), ",")), "grpc-status", "grpc-message")
			}

			// The application's own preflights are none of the proxy's business.
			own := client.do("OPTIONS", "/api", "", "Origin", test.origin, "Access-Control-Request-Method", "PUT")
			wantEqual(t, "method at the backend", decodeSeen(t, own.body).Method, "OPTIONS")
			wantEqual(t, "allowed origin for the application", own.Header.Get("Access-Control-Allow-Origin"), "")
		})
	}
}
