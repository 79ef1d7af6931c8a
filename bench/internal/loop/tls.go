package loop

import (
	"crypto/tls"
	"errors"
	"io"
	"iter"
	"net"
	"syscall"
)

// session runs crypto/tls on a Socket without blocking. It is the net.Conn
// under the tls.Conn, which uses only Read and Write here.
type session struct {
	net.Conn
	socket   *Socket
	tls      *tls.Conn
	received []byte // records that tls has not read
	unsealed []byte // plaintext that waits for the next write

	// A handshake does not survive a failed read, so it runs as a coroutine.
	// All three are nil once it is over.
	resume  func() (error, bool)
	suspend func(error) bool
	abandon func()
}

// StartTLS takes tls.Client or tls.Server, before anything is sent. What is
// sent during the handshake waits for its end.
func (s *Socket) StartTLS(role func(net.Conn, *tls.Config) *tls.Conn, config *tls.Config) {
	t := &session{socket: s}
	t.tls = role(t, config)
	t.resume, t.abandon = iter.Pull(func(yield func(error) bool) {
		t.suspend = yield
		yield(t.tls.Handshake())
	})
	s.session = t
	t.shakeHands()
}

// shakeHands goes as far as the records allow, and reports whether it is done.
func (t *session) shakeHands() bool {
	if t.resume == nil {
		return true
	}
	err, _ := t.resume()
	t.socket.schedule()
	if errors.Is(err, syscall.EAGAIN) {
		return false
	}
	t.endHandshake()
	if err != nil {
		t.socket.Close(err)
	}
	return err == nil
}

func (t *session) endHandshake() {
	if t != nil && t.abandon != nil {
		t.abandon()
		t.resume, t.suspend, t.abandon = nil, nil, nil
	}
}

// open gives the socket's handler all the plaintext in records.
func (t *session) open(records []byte) {
	s := t.socket
	if t.received = records; !t.shakeHands() {
		return
	}
	var err error
	for input := s.loop.input; err == nil && !s.closed; {
		kept := copy(input, s.unused)
		end := kept
		for n := 0; err == nil && end < len(input); end += n {
			n, err = t.tls.Read(input[end:])
		}
		if end > kept {
			s.deliver(input[:end])
		}
	}
	if !errors.Is(err, syscall.EAGAIN) {
		s.Close(err)
	}
}

// seal turns all the queued plaintext into as few records as will hold it.
func (t *session) seal() {
	if t.resume != nil || len(t.unsealed) == 0 {
		return
	}
	_, err := t.tls.Write(t.unsealed)
	if t.unsealed = t.unsealed[:0]; err != nil {
		t.socket.Close(err)
	}
}

// Read fails with EAGAIN, which tls takes for a temporary error.
func (t *session) Read(p []byte) (int, error) {
	for len(t.received) == 0 {
		if t.suspend == nil {
			return 0, syscall.EAGAIN
		}
		if !t.suspend(syscall.EAGAIN) {
			return 0, io.ErrClosedPipe
		}
	}
	n := copy(p, t.received)
	t.received = t.received[n:]
	return n, nil
}

func (t *session) Write(p []byte) (int, error) {
	t.socket.output = append(t.socket.output, p...)
	return len(p), nil
}
