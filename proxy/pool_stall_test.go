package proxy_test

import (
	"bytes"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/net/http2"

	"github.com/splitproxy/splitproxy/internal/testkit"
)

// net/http returns a connection's credit only as handlers read, and lets one
// stream use all of it.
func TestUnreadUploadHoldsUpNoOtherCall(t *testing.T) {
	over(t, []topology{frameMode, messageMode, backendTLS}, func(t *testing.T, top topology) {
		var senders sync.WaitGroup
		t.Cleanup(senders.Wait)
		r := top.start(t, streamingBackend(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/test/Deaf" {
				<-r.Context().Done()
				return
			}
			body, _ := io.ReadAll(r.Body)
			w.Header().Set("Content-Type", "application/grpc")
			flush(w, string(body))
			w.Header().Set(http.TrailerPrefix+"Grpc-Status", "0")
		}))
		uploader, other, message := r.grpcClient(), r.grpcClient(), noiseBytes(32*kib)
		for range 2 {
			var sent atomic.Int64
			upload := openCall(t.Context(), t, uploader, "/test/Deaf")
			senders.Go(func() { _ = sendForever(upload, &sent) })
			const backendWindow = mib
			testkit.Eventually(t, "the upload to fill the window", func() bool { return sent.Load() >= backendWindow })
			settled(t, sent.Load)
			for range 10 {
				var got []byte
				testkit.Check(t, other.Invoke(testkit.Context(t), "/test/Echo", message, &got))
				wantEqual(t, "identical", bytes.Equal(got, message), true)
			}
		}
		wantAtMost(t, "backend connections", r.metric("pool_connections", "pool=h2c"), 4)
	})
}

// The backend takes one stream on its first connection and never serves a
// second, so a waiter that is not woken fails when the dial's time is up.
func TestWaitingCallGoesOnceThereIsRoom(t *testing.T) {
	t.Parallel()
	oneStream := http2.Setting{ID: http2.SettingMaxConcurrentStreams, Val: 1}
	tests := sideBySide{t: t}
	defer tests.Wait()
	for name, makeRoom := range map[string]func(backend *testkit.Peer, call, received *testkit.Stream){
		"answered":  func(_ *testkit.Peer, _, received *testkit.Stream) { answer(received, hello) },
		"cancelled": func(_ *testkit.Peer, call, _ *testkit.Stream) { call.Cancel() },
		"reset":     func(_ *testkit.Peer, _, received *testkit.Stream) { received.Cancel() },
		"limit raised": func(backend *testkit.Peer, _, _ *testkit.Stream) {
			_ = backend.WriteSettings(http2.Setting{ID: oneStream.ID, Val: 2})
		},
	} {
		for _, top := range []topology{frameMode, messageMode, backendTLS} {
			tests.run(name+"/"+top.name, func(t *testing.T) {
				r := top.start(t, scriptedBackend)
				peer := r.peer()
				call := peer.Open(testkit.CallFields("/test/Call"), true)
				backend := r.backendPeer(oneStream)
				received := acceptCall(backend).Wait()
				backend.Sync()
				// One of these may go on the second connection, which is sure of one stream.
				waiters := map[string]*testkit.Stream{}
				for _, method := range []string{"/test/Second", "/test/Third"} {
					waiters[method] = peer.Open(testkit.CallFields(method), true)
				}
				r.waitMetric(3, "open_streams")
				time.Sleep(moment)

				makeRoom(backend, call, received)
				woken := acceptCall(backend).Wait()
				answer(woken, hello)
				wantStatus(t, waiters[woken.Headers.Get(":path")], "0")
			})
		}
	}
}
