package front

import (
	"crypto/tls"
	"errors"
	"io"
	"net"
	"os"
	"slices"

	"go.uber.org/zap"
	"golang.org/x/net/http2"

	"github.com/splitproxy/splitproxy/proxy/internal/budget"
	"github.com/splitproxy/splitproxy/proxy/internal/poll"
	"github.com/splitproxy/splitproxy/proxy/internal/stream"
)

// noTLS is in plaintext, which a TLS client reports more clearly than a bare close.
const noTLS = "HTTP/1.1 400 Bad Request\r\nConnection: close\r\nContent-Type: text/plain\r\n\r\n" +
	"splitproxy: this port takes no TLS (SPLITPROXY_TLS_ACCEPT)\n"

// handshakeState is the goroutine's stack, the keys and the hashes.
const handshakeState = 32 << 10

// startTLS has the handshake run on a goroutine.
func (c *client) startTLS() error {
	if c.stage == bilingual {
		c.noteCrossing()
		c.stage, c.frames, c.text = onlyHTTP1, nil, nil
		c.deadline = poll.Now() + c.front.config.HeaderTimeout
		c.session.Close()
		c.origin, c.session = new(*c.origin), nil // handlers of earlier streams may still look at theirs
	}
	if c.front.config.RefuseTLS {
		c.link.Linger = refusalTimeout
		c.link.Locked(func() { _, _ = io.WriteString(&c.link.Out, noTLS) })
		return errors.New("the client began TLS, which is turned off")
	}
	c.link.ClearAlarm()
	return c.link.Detach(c.shakeHands)
}

func (c *client) shakeHands() (err error) {
	noting := &tls.Config{GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		c.origin.NoteHello(hello)
		chosen, err := c.front.config.TLS(hello, c.stage != onlyHTTP1)
		if err == nil && len(chosen.Certificates) > 0 {
			// crypto/tls asks for it between the key exchange and the signature.
			certificate := &chosen.Certificates[0]
			chosen.Certificates, chosen.GetCertificate = nil, func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
				c.link.Sock.Pause()
				return certificate, nil
			}
		}
		return chosen, err
	}}
	// crypto/tls collects a handshake's bytes in buffers that double.
	var held budget.Account
	held.Open(c.link.Budget, budget.Queued, &c.link)
	defer held.Set(0)
	total := handshakeState
	c.deadline, err = c.link.Sock.AcceptTLS(noting, c.deadline, func(n int) {
		total += 2 * n
		held.Set(total)
	})
	_, hungUp := errors.AsType[net.Error](err)
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return stream.LimitHeaderTimeout
	case err == nil, hungUp, errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF), !c.front.config.WantsCertificates:
		return err
	}
	// The ingress itself learns no more than an alert's number.
	return c.turnAway("refused a client's TLS handshake", zap.Error(err))
}

// checkHTTP2Cipher turns away a client that speaks HTTP/2 over a cipher for
// which ALPN would not have offered it.
func (c *client) checkHTTP2Cipher() error {
	if !c.link.Sock.Secure() {
		return nil
	}
	state := c.link.Sock.TLS.ConnectionState()
	if state.Version >= tls.VersionTLS13 || slices.Contains(c.front.config.HTTP2Ciphers, state.CipherSuite) {
		return nil
	}
	err := errors.New("splitproxy: HTTP/2 is forbidden over " + tls.CipherSuiteName(state.CipherSuite))
	c.link.Linger = refusalTimeout
	c.link.Locked(func() {
		framer := http2.NewFramer(&c.link.Out, nil)
		_ = framer.WriteSettings()
		_ = framer.WriteGoAway(0, http2.ErrCodeInadequateSecurity, []byte(err.Error()))
	})
	return err
}
