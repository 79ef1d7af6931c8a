package proxy_test

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/splitproxy/splitproxy/internal/testkit"
)

// Fast bodies of a stated length go from socket to socket, through a pipe that
// all share. Readers pause, so that sockets fill, and some leave half way.
func TestLargeBodiesSideBySideStayApart(t *testing.T) {
	over(t, []topology{frameMode, clientTLS, backendTLS, chained}, func(t *testing.T, top topology) {
		const size, clients = 12 * mib, 4
		r := top.start(t, withAccessLog)
		noise := noiseBytes(size + clients)
		bodyOf := func(client int) []byte { return noise[client:][:size] }
		haltingly := func(body io.Reader, want []byte) bool {
			time.Sleep(50 * time.Millisecond)
			got := bytes.NewBuffer(make([]byte, 0, size+bytes.MinRead))
			_, err := got.ReadFrom(body)
			return err == nil && bytes.Equal(got.Bytes(), want)
		}
		r.backend.HandleWeb("/test/Swap", func(w http.ResponseWriter, request *http.Request) {
			client, _ := strconv.Atoi(request.Header.Get("X-Client"))
			w.Header().Set("X-Intact", fmt.Sprint(haltingly(request.Body, bodyOf(client))))
			w.Header().Set("Content-Length", fmt.Sprint(size))
			_, _ = w.Write(bodyOf(client + 1))
		})
		swap := func(client int, web webClient) {
			response := web.open("POST", "/test/Swap", bytes.NewReader(bodyOf(client)), "X-Client", fmt.Sprint(client))
			wantEqual(t, "the upload is intact", response.Header.Get("X-Intact"), "true")
			if client%2 == 0 {
				wantEqual(t, "the download is intact", haltingly(response.Body, bodyOf(client+1)), true)
			} else {
				_, err := io.CopyN(io.Discard, response.Body, size/2)
				testkit.Check(t, err)
			}
			_ = response.Body.Close()
		}

		swap(0, r.webClient(t, r.web, nil))
		r.wantAccess("/test/Swap", "bytes_in", fmt.Sprint(size), "bytes_out", fmt.Sprint(size))
		var swaps sync.WaitGroup
		for client := range clients {
			web := r.webClient(t, r.web, nil)
			swaps.Go(func() {
				swap(client, web)
				swap(client, web)
			})
		}
		swaps.Wait()
	})
}
