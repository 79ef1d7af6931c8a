package transparency_test

import (
	"bufio"
	"bytes"
	"fmt"
	"hash/crc32"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/splitproxy/splitproxy/internal/testkit"
	"github.com/splitproxy/splitproxy/internal/testkit/rig"
)

// Fast bodies of a stated length go through wide buffers that
// all share. Readers pause, so that sockets fill, and some leave early.
func TestLargeBodiesSideBySideStayApart(t *testing.T) {
	rig.Over(t, []rig.Topology{rig.FrameMode, rig.ClientTLS, rig.BackendTLS, rig.Chained}, func(t *testing.T, top rig.Topology) {
		const clients = 4
		size := testkit.Sized(3*rig.MiB, 12*rig.MiB)
		if top == rig.FrameMode { // past where wide reads begin, even for those who leave
			size = 24 * rig.MiB
		}
		r := top.Start(t, rig.WithAccessLog)
		noise := rig.NoiseBytes(size + clients)
		bodyOf := func(client int) []byte { return noise[client:][:size] }
		haltingly := func(body io.Reader, want []byte) bool {
			time.Sleep(50 * time.Millisecond)
			got := bytes.NewBuffer(make([]byte, 0, size+bytes.MinRead))
			_, err := got.ReadFrom(body)
			return err == nil && bytes.Equal(got.Bytes(), want)
		}
		r.Backend.HandleWeb("/test/Swap", func(w http.ResponseWriter, request *http.Request) {
			client, _ := strconv.Atoi(request.Header.Get("X-Client"))
			w.Header().Set("X-Intact", fmt.Sprint(haltingly(request.Body, bodyOf(client))))
			w.Header().Set("Content-Length", fmt.Sprint(size))
			_, _ = w.Write(bodyOf(client + 1))
		})
		swap := func(client int, web rig.WebClient) {
			response := web.Open("POST", "/test/Swap", bytes.NewReader(bodyOf(client)), "X-Client", fmt.Sprint(client))
			rig.WantEqual(t, "the upload is intact", response.Header.Get("X-Intact"), "true")
			if client%2 == 0 {
				rig.WantEqual(t, "the download is intact", haltingly(response.Body, bodyOf(client+1)), true)
			} else {
				_, err := io.CopyN(io.Discard, response.Body, int64(size*7/8))
				testkit.Check(t, err)
			}
			_ = response.Body.Close()
		}

		swap(0, r.WebClient(t, r.Web, nil))
		r.WantAccess("/test/Swap", "bytes_in", fmt.Sprint(size), "bytes_out", fmt.Sprint(size))
		var swaps sync.WaitGroup
		for client := range clients {
			web := r.WebClient(t, r.Web, nil)
			swaps.Go(func() {
				swap(client, web)
				swap(client, web)
			})
		}
		swaps.Wait()
	})
}

// A wide read may take far more of the next request than an ordinary buffer holds.
func TestARequestBehindAFastBodyIsWhole(t *testing.T) {
	t.Parallel()
	r := rig.FrameMode.Start(t)
	r.Backend.HandleWeb("/test/Sum", func(w http.ResponseWriter, request *http.Request) {
		sum := crc32.NewIEEE()
		_, _ = io.Copy(sum, request.Body)
		_, _ = fmt.Fprint(w, sum.Sum32())
	})
	var requests []byte
	noise := rig.NoiseBytes(20 * rig.MiB)
	bodies := [][]byte{noise, noise[1:rig.MiB]}
	for _, body := range bodies {
		requests = append(fmt.Appendf(requests, "POST /test/Sum HTTP/1.1\r\nHost: a\r\nContent-Length: %d\r\n\r\n", len(body)), body...)
	}
	conn := r.Dial(r.Web)
	go func() { _, _ = conn.Write(requests) }()
	replies := bufio.NewReader(conn)
	for _, body := range bodies {
		reply, err := http.ReadResponse(replies, nil)
		testkit.Check(t, err)
		sum, _ := io.ReadAll(reply.Body)
		rig.WantEqual(t, "checksum", string(sum), fmt.Sprint(crc32.ChecksumIEEE(body)))
	}
}

// Wide buffers cost a backend its connection, and to encrypt a wide read takes a long turn.
func TestAFastUploadToTLSKeepsItsConnection(t *testing.T) {
	t.Parallel()
	r := rig.BackendTLS.Start(t)
	r.Backend.HandleWeb("/test/Peer", func(w http.ResponseWriter, request *http.Request) {
		_, _ = io.Copy(io.Discard, request.Body)
		_, _ = io.WriteString(w, request.RemoteAddr)
	})
	conn, body := r.Dial(r.Web), strings.Repeat("x", 24*rig.MiB)
	upload := fmt.Sprintf("POST /test/Peer HTTP/1.1\r\nHost: a\r\nContent-Length: %d\r\n\r\n%s", len(body), body)
	first := rig.Exchange(t, conn, upload).Body
	rig.WantEqual(t, "the second upload's connection", rig.Exchange(t, conn, upload).Body, first)
}
