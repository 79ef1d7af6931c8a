package lifecycle_test

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"syscall"
	"testing"
	"time"

	"github.com/splitproxy/splitproxy/internal/testkit"
	"github.com/splitproxy/splitproxy/internal/testkit/rig"
)

// dialTiny has a window that no reply fits.
func dialTiny(t *testing.T, addr string) *net.TCPConn {
	d := net.Dialer{Control: func(_, _ string, raw syscall.RawConn) error {
		return raw.Control(func(fd uintptr) { _ = syscall.SetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_RCVBUF, 2048) })
	}}
	conn, err := d.Dial("tcp", addr)
	testkit.Check(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(testkit.Patience))
	return conn.(*net.TCPConn)
}

func TestStrayBytesBehindALastRequestDoNotDestroyItsReply(t *testing.T) {
	t.Parallel()
	r := rig.FrameMode.Start(t)
	arrived, answer := make(chan struct{}), make(chan struct{})
	r.Backend.HandleWeb("/page", func(w http.ResponseWriter, _ *http.Request) {
		arrived <- struct{}{}
		<-answer
		w.Header().Set("Content-Length", "12000")
		_, _ = w.Write(make([]byte, 12000))
	})
	for range 10 {
		conn := dialTiny(t, r.Main)
		rig.Write(t, conn, rig.RawGet("/page", "Connection: close"))
		<-arrived
		rig.Write(t, conn, "\r\n")
		time.Sleep(2 * time.Millisecond)
		answer <- struct{}{}
		time.Sleep(30 * time.Millisecond)
		_, err := rig.ReadAll(http.ReadResponse(bufio.NewReader(conn), nil))
		testkit.Check(t, err)
		_ = conn.Close()
	}
}

// The kernel still has such a connection, and would reset it with the listener.
func TestShutdownServesAConnectionThatWasStillSilent(t *testing.T) {
	t.Parallel()
	var err error
	for range 10 { // a busy machine may keep the client silent for too long
		r := rig.FrameMode.Start(t)
		rig.Exchange(t, rig.DialTCP(t, r.Main), rig.RawGet("/"))
		conn, stopped := rig.DialTCP(t, r.Main), make(chan error, 1)
		go func() { stopped <- r.Proxy.Shutdown(testkit.Context(t)) }()
		time.Sleep(50 * time.Millisecond)
		_, _ = io.WriteString(conn, rig.RawGet("/"))
		if _, err = rig.ReadAll(http.ReadResponse(bufio.NewReader(conn), nil)); err == nil {
			return
		}
	}
	t.Error(err)
}

func TestAResetEndsALingeringClose(t *testing.T) {
	t.Parallel()
	r := rig.FrameMode.Start(t)
	r.Backend.HandleWeb("/page", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Length", "16000")
		_, _ = w.Write(make([]byte, 16000))
	})
	conn := dialTiny(t, r.Main)
	rig.Write(t, conn, rig.RawGet("/page"))
	_, err := io.ReadFull(conn, make([]byte, 1))
	testkit.Check(t, err)
	time.Sleep(200 * time.Millisecond)
	_ = conn.Close() // with unread bytes, so RST
	r.WaitMetric(0, "open_connections")
}
