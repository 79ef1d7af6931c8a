package proxy_test

import (
	"testing"

	"golang.org/x/sys/unix"

	"github.com/splitproxy/splitproxy/internal/testkit"
)

// A client that could close before our FIN would be left with the TIME_WAIT.
func TestRule6FINTravelsWithTheLastBytes(t *testing.T) {
	t.Parallel()
	r := frameMode.start(t)
	// These are the SYN-ACK and the request's ACK. A FIN by itself would be a third.
	const emptySegments, requests = 2, 20
	apart := 0
	for range requests {
		conn := dialTCP(t, r.main)
		exchange(t, conn, rawGet("/"))
		wantEOF(t, conn)
		raw, err := conn.SyscallConn()
		testkit.Check(t, err)
		var info *unix.TCPInfo
		testkit.Check(t, raw.Control(func(fd uintptr) { info, err = unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO) }))
		testkit.Check(t, err)
		if info.Segs_in-info.Data_segs_in > emptySegments {
			apart++
		}
	}
	// The kernel holds bytes back for only 200 ms, which a busy machine may exceed.
	wantAtMost(t, "replies whose FIN came apart", apart, requests/2)
}
