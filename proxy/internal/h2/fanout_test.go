package h2

import (
	"io"
	"net"
	"testing"
	"time"

	"golang.org/x/net/http2"

	"github.com/splitproxy/splitproxy/internal/testkit"
	"github.com/splitproxy/splitproxy/proxy/internal/budget"
	"github.com/splitproxy/splitproxy/proxy/internal/poll"
	"github.com/splitproxy/splitproxy/proxy/internal/socket"
	"github.com/splitproxy/splitproxy/proxy/internal/stream"
)

// openWatch returns both ends of an answered stream, on a connection of its own.
func openWatch(t *testing.T, listener net.Listener, funds *budget.Budget) (*Stream, *testkit.Stream) {
	dialled, err := net.Dial("tcp", listener.Addr().String())
	testkit.Check(t, err)
	accepted, err := listener.Accept()
	testkit.Check(t, err)
	opened := make(chan *Stream, 1)
	conn := NewServer(clientLink(socket.New(poll.Adopt(accepted, 0)), funds), &Server{MaxStreams: 1, HeaderTimeout: time.Minute, Refused: func(stream.Limit) {}, Accept: func(b *stream.Batch, s stream.Accepted, _ stream.Request) {
		s.WriteHead(b, someResponse, false)
		opened <- s.(*Stream)
	}})
	t.Cleanup(func() { conn.Close(); _ = dialled.Close() })
	_, err = io.WriteString(dialled, emptySettings)
	testkit.Check(t, err)
	conn.Start(func(error) {})
	call := testkit.NewPeer(t, dialled).Open(testkit.CallFields("/test/Watch"), true).WaitHeaders()
	return testkit.Receive(t, "the stream", opened), call
}

var emptySettings = string([]byte{0, 0, 0, byte(http2.FrameSettings), 0, 0, 0, 0, 0})

func TestAnEventToManyWatchesIsPutOffAndLosesNothing(t *testing.T) {
	const watches = 60
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testkit.Check(t, err)
	defer func() { _ = listener.Close() }()
	funds := budget.New(1 << 20)
	var ours [watches]*Stream
	var theirs [watches]*testkit.Stream
	for i := range watches {
		ours[i], theirs[i] = openWatch(t, listener, funds)
	}

	var b stream.Batch
	written := 0
	for _, s := range ours {
		s.WriteData(&b, []byte("one"), false)
		s.conn.link.Locked(func() { written += min(len(s.conn.link.Out.Bytes), 1) })
		s.WriteData(&b, []byte("two"), false)
	}
	if b.Flush(); written > watches*3/4 {
		t.Errorf("the read that brought the event would write to %d of %d connections", written, watches)
	}
	for _, call := range theirs {
		call.WaitBody(len("onetwo"))
		if string(call.Body) != "onetwo" {
			t.Fatalf("a watch got %q", call.Body)
		}
	}
	testkit.Eventually(t, "nothing to be charged", func() bool { return funds.Held() == 0 })
}
