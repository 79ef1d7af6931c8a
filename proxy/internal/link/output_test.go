package link

import (
	"bytes"
	"crypto/rand"
	"io"
	"net"
	"slices"
	"testing"

	"github.com/splitproxy/splitproxy/internal/testkit"
	"github.com/splitproxy/splitproxy/proxy/internal/socket"
	"github.com/splitproxy/splitproxy/proxy/internal/stream"
)

// A chunked body comes in many pieces before any flush.
func TestOutputStaysInPooledMemory(t *testing.T) {
	eachWay(t, func(t *testing.T, l *Link, peer *net.TCPConn) {
		l.Sock.Detach()
		sent := make([]byte, 4*socket.BufferSize)
		_, _ = rand.Read(sent)
		l.Act(func(b *stream.Batch) {
			for piece := range slices.Chunk(sent, 30_000) {
				if l.Append(piece); cap(l.Out.Bytes) > 2*socket.FullOutput {
					t.Errorf("the buffer has grown to %d bytes", cap(l.Out.Bytes))
				}
			}
			l.Wrote(b)
		})
		got := make([]byte, len(sent))
		_, err := io.ReadFull(peer, got)
		if testkit.Check(t, err); !bytes.Equal(got, sent) {
			t.Error("the peer got other bytes")
		}
	})
}
