package proxy_test

import (
	"bytes"
	"crypto/tls"
	"net"
	"strings"
	"sync"
	"testing"

	"github.com/splitproxy/splitproxy/internal/testkit"
)

// sideBySide runs subtests that spend their time asleep. They would queue for
// the few places that t.Parallel has.
type sideBySide struct {
	sync.WaitGroup
	t *testing.T
}

func (s *sideBySide) run(name string, test func(*testing.T)) {
	s.Go(func() { s.t.Run(name, test) })
}

// incompressible is a header value that HPACK cannot shorten.
func incompressible(size int) string { return strings.Repeat("~", size) }

func tcpUnder(conn net.Conn) *net.TCPConn {
	if secure, ok := conn.(*tls.Conn); ok {
		conn = secure.NetConn()
	}
	return conn.(*net.TCPConn)
}

// dialNarrow keeps the client's kernel from taking in much that it has not read.
func (r *rig) dialNarrow(addr string) net.Conn {
	r.t.Helper()
	conn := r.dial(addr)
	testkit.Check(r.t, tcpUnder(conn).SetReadBuffer(128*kib))
	return conn
}

// burstConn can gather writes, so that the proxy reads them without a pause.
type burstConn struct {
	net.Conn
	gathered *bytes.Buffer
}

func (c *burstConn) Write(p []byte) (int, error) {
	if c.gathered != nil {
		return c.gathered.Write(p)
	}
	return c.Conn.Write(p)
}

// gather returns what send writes, in place of sending it.
func (c *burstConn) gather(send func()) string {
	c.gathered = new(bytes.Buffer)
	defer func() { c.gathered = nil }()
	send()
	return c.gathered.String()
}

func (r *rig) burstPeer() (*testkit.Peer, *burstConn) {
	r.t.Helper()
	conn := &burstConn{Conn: r.dial(r.main, "h2")}
	return testkit.ClientPeer(r.t, conn), conn
}
