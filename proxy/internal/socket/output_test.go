package socket

import (
	"bytes"
	"crypto/rand"
	"io"
	"net"
	"slices"
	"sync"
	"testing"

	"github.com/splitproxy/splitproxy/internal/testkit"
)

// A wide read of a chunked body comes in many pieces before any flush.
func TestOutputStaysInPooledMemory(t *testing.T) {
	eachWay(t, func(t *testing.T, c *Conn, peer *net.TCPConn) {
		sent := make([]byte, WideBufferSize)
		_, _ = rand.Read(sent)
		var lock sync.Mutex
		var out Output
		out.Init(c, &lock)
		c.QueueWrites(func() {})
		lock.Lock()
		defer lock.Unlock()
		for piece := range slices.Chunk(sent, 30_000) {
			if out.Append(piece); cap(out.Bytes) > largeOutput {
				t.Fatalf("the buffer has grown to %d bytes", cap(out.Bytes))
			}
		}
		out.Send()
		got := make([]byte, len(sent))
		_, err := io.ReadFull(peer, got)
		if testkit.Check(t, err); !bytes.Equal(got, sent) {
			t.Error("the peer got other bytes")
		}
	})
}
