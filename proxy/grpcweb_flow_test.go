package proxy_test

import (
	"bytes"
	"compress/flate"
	"encoding/base64"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/splitproxy/splitproxy/internal/testkit"
)

// webForm is gRPC-Web in binary or in text.
type webForm string

func eachWebForm(t *testing.T, test func(*testing.T, webForm)) {
	t.Parallel()
	for name, form := range map[string]webForm{"binary": webBinary, "text": webText} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, form)
		})
	}
}

func (f webForm) fields(method string, extra ...string) testkit.Fields {
	return testkit.WebFields("POST", method, append(extra, "content-type", string(f))...)
}

func (f webForm) encode(body []byte) []byte {
	if f == webText {
		return base64.StdEncoding.AppendEncode(nil, body)
	}
	return body
}

func (f webForm) decode(t *testing.T, body []byte) []byte {
	if f == webText {
		return decodeText(t, string(body))
	}
	return body
}

func (f webForm) status(t *testing.T, s *testkit.Stream) string {
	return s.Wait().Headers.Get("grpc-status") + webStatus(nil, f.decode(t, s.Body))
}

// Small messages are the hard case: base64 pads each of them.
func TestGRPCWebSlowReaderHoldsBackTheBackendAndLosesNothing(t *testing.T) {
	eachWebForm(t, func(t *testing.T, form webForm) {
		var round []byte
		for size := range 100 {
			round = append(round, testkit.Message(noiseBytes(size))...)
		}
		round = append(round, testkit.Message(noiseBytes(50*kib))...)
		var rounds atomic.Int64
		var enough atomic.Bool
		r := frameMode.start(t, translating(), streamingBackend(func(w http.ResponseWriter, request *http.Request) {
			w.Header().Set("Content-Type", "application/grpc")
			for !enough.Load() && request.Context().Err() == nil && request.URL.Path != primeMethod {
				_, _ = w.Write(round)
				rounds.Add(1)
			}
			w.Header().Set(http.TrailerPrefix+"Grpc-Status", "0")
		}))
		r.eachWebClient(func(t *testing.T, client webClient) {
			rounds.Store(0)
			enough.Store(false)
			before := r.metric("messages_total", "direction=response")
			response := client.open("POST", "/test/Rounds", nil, "Content-Type", string(form))
			settled(t, rounds.Load)
			wantAtMost(t, "bytes held", r.metric("buffered_bytes"), 2*mib)
			enough.Store(true)
			body, err := io.ReadAll(response.Body)
			testkit.Check(t, err)
			trailers, whole := bytes.CutPrefix(form.decode(t, body), bytes.Repeat(round, int(rounds.Load())))
			wantEqual(t, "every message arrived", whole, true)
			wantEqual(t, "trailers", string(trailers), "\x80\x00\x00\x00\x10grpc-status: 0\r\n")
			r.waitMetric(before+101*int(rounds.Load()), "messages_total", "direction=response")
		})
	})
}

func TestGRPCWebSlowBackendHoldsBackTheUploadAndLosesNothing(t *testing.T) {
	eachWebForm(t, func(t *testing.T, form webForm) {
		r := frameMode.start(t, translating(), scriptedBackend)
		const messages = 3
		body := bytes.Repeat(testkit.Message(noiseBytes(mib/2+1)), messages)
		var backend *testkit.Peer
		r.eachWebClient(func(t *testing.T, client webClient) {
			done := make(chan reply, 1)
			go func() {
				got, _ := client.try("POST", "/test/Upload", string(form.encode(body)), "Content-Type", string(form))
				done <- got
			}()
			if backend == nil {
				backend = r.backendPeer()
			}
			call := acceptCall(backend)
			wantAtMost(t, "bytes held", settled(t, func() int64 { return int64(r.metric("buffered_bytes")) }), mib)
			wantEqual(t, "the upload is intact", bytes.Equal(call.Wait().Body, body), true)
			answer(call, hello)
			wantEqual(t, "status", webStatus(nil, form.decode(t, []byte(testkit.Receive(t, "the reply", done).body))), "0")
		})
		r.waitMetric(3*messages, "messages_total", "direction=request")
		r.waitMetric(3, "messages_total", "direction=response")
	})
}

func TestGRPCWebSizeLimitCountsWhatGzipHolds(t *testing.T) {
	eachWebForm(t, func(t *testing.T, form webForm) {
		const limit = 100 * kib
		r := frameMode.start(t, translating(), scriptedBackend, func(r *rig) { r.config.MaxMessageSize = limit })
		fits, over := gzipped(make([]byte, limit), flate.BestSpeed), gzipped(make([]byte, limit+1), flate.BestSpeed)
		peer := r.peer()
		open := func(body []byte) *testkit.Stream {
			return peer.Open(form.fields("/test/Call", "grpc-encoding", "gzip"), false).Send(form.encode(body), true)
		}
		gzipReply := replyFields.With("grpc-encoding", "gzip")

		s := open(fits)
		backend := r.backendPeer()
		call := acceptCall(backend).Wait()
		wantEqual(t, "the request", string(call.Body), string(fits))
		call.SendHeaders(gzipReply, false).Send(slices.Concat(fits, over), false).SendHeaders(okTrailers, true)
		wantEqual(t, "status of a large reply", form.status(t, s), "8")
		wantEqual(t, "only the message that fits came first", bytes.HasPrefix(form.decode(t, s.Body), append(fits, 0x80)), true)

		// Its size stands at its end, and no status can follow half a message.
		s = open(fits)
		call = acceptCall(backend).Wait().SendHeaders(gzipReply, false).Send(over[:20], false)
		s.WaitBody(18)
		call.Send(over[20:], false)
		wantEqual(t, "a large reply that had begun is reset", s.Wait().Reset, true)

		wantEqual(t, "status of a large request", form.status(t, open(over)), "8")
		wantEqual(t, "bytes of it at the backend", len(acceptCall(backend).Wait().Body), 0)
		r.waitMetric(3, "refusals_total", "limit=message_size")
		r.waitMetric(3, "requests_total", "result=ResourceExhausted")
	})
}

func TestGRPCWebReplyThatIsCutNeverEndsAsOK(t *testing.T) {
	eachWebForm(t, func(t *testing.T, form webForm) {
		r := frameMode.start(t, translating(), scriptedBackend)
		peer := r.peer()
		var backend *testkit.Peer
		for cut := 1; cut < len(hello); cut++ {
			s := peer.Open(form.fields("/test/Call"), true)
			if backend == nil {
				backend = r.backendPeer()
			}
			answer(acceptCall(backend), hello[:cut])
			if !s.Wait().Reset {
				t.Errorf("a message cut after %d bytes ended with status %q", cut, form.status(t, s))
			}
		}
	})
}

// net/http's Error with a gRPC status beside it, as a middleware may answer.
func TestGRPCWebStatusBesideAPageIsTheWholeReply(t *testing.T) {
	t.Parallel()
	r := frameMode.start(t, translating(), streamingBackend(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Grpc-Status", "16")
		http.Error(w, "sign in first", http.StatusUnauthorized)
	}))
	s := r.peer().Do(webForm(webBinary).fields("/test/Call"), hello)
	wantEqual(t, "status", s.Headers.Get("grpc-status"), "16")
	wantEqual(t, "body", string(s.Body), "")
	r.waitMetric(1, "requests_total", "result=Unauthenticated")
	wantEqual(t, "refusals", r.metric("refusals_total"), 0)
}

func TestGRPCWebTakesWhatHTTP1ClientsSend(t *testing.T) {
	t.Parallel()
	r := frameMode.start(t, translating())
	plain := webCall(testkit.EchoMethod, "")
	for name, request := range map[string]string{
		"HTTP/1.0":        strings.Replace(plain, "HTTP/1.1\r\nHost: app.test", "HTTP/1.0", 1),
		"an offer of h2c": webCall(testkit.EchoMethod, "Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAMAAABk\r\n"),
		"Expect":          webCall(testkit.EchoMethod, "Expect: 100-continue\r\n"),
		"a query":         webCall(testkit.EchoMethod+"?a=b", ""),
		"a whole URL":     webCall("http://app.test"+testkit.EchoMethod, ""),
		"chunks, trailers": strings.Replace(plain, "Content-Length: 10\r\n\r\n", "Transfer-Encoding: chunked\r\n\r\na\r\n", 1) +
			"\r\n0\r\nX-Late: 1\r\n\r\n",
	} {
		trailers, echoed := strings.CutPrefix(exchange(t, r.dial(r.web), request).body, string(hello))
		wantEqual(t, name+": echo", echoed, true)
		wantEqual(t, name+": status", webStatus(nil, []byte(trailers)), "0")
	}
}
