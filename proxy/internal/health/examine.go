package health

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"regexp"
	"strings"
	"time"

	"github.com/splitproxy/splitproxy/internal/address"
)

// answerTimeout limits a connect, a handshake and the wait for an answer.
const answerTimeout = 3 * time.Second

// How net/http, nginx, Apache and Tomcat word a 400 that is about TLS.
var (
	namesTLS         = regexp.MustCompile(`HTTPS|SSL|TLS`)
	namesCertificate = regexp.MustCompile(`(?i)certificate`)
)

// examiner finds out whether a server can be used as it is configured. It begins
// with what a rightly configured server expects, and tries the other scheme only
// after a sign of a mistake, because that puts an error in a server's log.
type examiner struct {
	address             address.Backend
	tls                 func() *tls.Config
	http2               bool     // in plaintext, begin with HTTP/2
	ciphers             []uint16 // those to ask a followed server about
	deaf                bool     // it has sat on a hello, so it is sent no more without a reason
	askedForCertificate bool     // in the last handshake
}

// examine returns nil for a server that can be used. Either way it may return a
// witness, and the finding holds while that stands.
func (e *examiner) examine(ctx context.Context) (*witness, *Failure) {
	if e.address.TLS {
		return e.examineTLS(ctx)
	}
	w, got, err := e.askPlain(ctx)
	switch {
	case isDialError(err):
		return nil, unreachable(err)
	case err == nil && !got.demandsTLS() && !got.redirectsToTLS():
		return w, nil
	}
	secure, tlsErr := e.tryTLS(ctx)
	if tlsErr == nil || isAlert(tlsErr) {
		w.close()
		return secure, wantsTLS
	}
	if _, answered := errors.AsType[tls.RecordHeaderError](tlsErr); err == nil || answered {
		return w, nil
	}
	return nil, unreachable(errors.New("it closes each connection without an answer"))
}

func (a answer) demandsTLS() bool {
	return a.status == http.StatusBadRequest && namesTLS.MatchString(a.body)
}

func (a answer) redirectsToTLS() bool {
	return strings.HasPrefix(strings.ToLower(a.location), "https:")
}

// askPlain tries both versions of HTTP, and remembers the one that is answered.
// Silence passes: a server that wanted TLS would have objected at once.
func (e *examiner) askPlain(ctx context.Context) (w *witness, got answer, err error) {
	for _, http2 := range []bool{e.http2, !e.http2} {
		if w, err = e.connect(ctx); err != nil {
			break
		}
		stop := w.endWith(ctx)
		if http2 = http2 || w.speaksFirst(); http2 {
			err = w.greetHTTP2()
		} else {
			got, err = w.askHTTP1(e.host())
		}
		stop()
		switch {
		case err == nil:
			e.http2 = http2
			return w, got, nil
		case errors.Is(err, os.ErrDeadlineExceeded):
			w.framer = nil // whatever comes late calls for another look
			return w, got, nil
		}
		w.close()
	}
	return nil, answer{}, err
}

func (e *examiner) examineTLS(ctx context.Context) (*witness, *Failure) {
	w, err := e.handshake(ctx, e.tls())
	if err == nil {
		// TLS 1.3 refuses a client only after the handshake, and nginx only in its answer.
		got, err := e.askSecure(ctx, w, e.askedForCertificate)
		switch {
		case e.askedForCertificate && isAlert(err):
			w.close()
			return nil, wantsCertificate.because(err)
		case e.askedForCertificate && got.status == http.StatusBadRequest && namesCertificate.MatchString(got.body):
			return w, wantsCertificate
		}
		return w, nil
	}
	_, isUnverified := errors.AsType[*tls.CertificateVerificationError](err)
	switch {
	case isUnverified:
		return nil, unverified.because(err)
	case e.askedForCertificate && isAlert(err):
		return nil, wantsCertificate.because(err)
	case isDialError(err), isAlert(err):
		return nil, unreachable(err)
	}
	plain, got, plainErr := e.askPlain(ctx)
	if _, notTLS := errors.AsType[tls.RecordHeaderError](err); notTLS {
		return plain, lacksTLS
	}
	// cmux just hangs up on a hello, but so does a server that is restarting. It
	// must answer in plaintext, and then do the same again.
	if plainErr == nil && (got.status != 0 || plain.framer != nil) && !got.demandsTLS() && !isTimeout(err) {
		secure, tlsErr := e.tryTLS(ctx)
		if secure.close(); tlsErr != nil && !isAlert(tlsErr) && !isDialError(tlsErr) && !isTimeout(tlsErr) {
			return plain, lacksTLS
		}
	}
	plain.close()
	return nil, unreachable(fmt.Errorf("TLS handshake: %w", err))
}

// askSecure makes the connection an idle one of its protocol, which a server
// neither times out with an error nor waits for when it stops.
func (e *examiner) askSecure(ctx context.Context, w *witness, needAnswer bool) (got answer, err error) {
	defer w.endWith(ctx)()
	if !w.agreedOnHTTP2() {
		got, err = w.askHTTP1(e.host())
	} else if err = w.greetHTTP2(); err == nil && needAnswer {
		got, err = w.askHTTP2(e.host())
	}
	w.spent = w.spent || err != nil && !errors.Is(err, os.ErrDeadlineExceeded)
	return got, err
}

// tryTLS finds out whether the server shakes hands at all. It verifies
// nothing, because it sends nothing that is secret.
func (e *examiner) tryTLS(ctx context.Context) (*witness, error) {
	w, err := e.handshake(ctx, &tls.Config{InsecureSkipVerify: true, ServerName: e.tls().ServerName})
	if err == nil {
		_, _ = e.askSecure(ctx, w, false)
	}
	return w, err
}

// touch connects in the configured scheme, and sends no request. Only a TLS
// connection is worth keeping.
func (e *examiner) touch(ctx context.Context) (*witness, error) {
	if !e.address.TLS {
		w, err := e.connect(ctx)
		w.close()
		return nil, err
	}
	w, err := e.handshake(ctx, e.tls())
	if err == nil {
		e.settle(ctx, w)
	}
	return w, err
}

// settle sends the preface that an HTTP/2 server waits for, and no request.
func (e *examiner) settle(ctx context.Context, w *witness) {
	if w.agreedOnHTTP2() {
		_, _ = e.askSecure(ctx, w, false)
	}
}

func (e *examiner) connect(ctx context.Context) (*witness, error) {
	conn, err := address.Dial(&net.Dialer{Timeout: answerTimeout}, ctx, e.address.Network, e.address.Address)
	if err != nil {
		return nil, err
	}
	_ = conn.SetDeadline(time.Now().Add(answerTimeout))
	return &witness{raw: conn, conn: conn, in: bufio.NewReader(conn)}, nil
}

func (e *examiner) handshake(ctx context.Context, base *tls.Config) (w *witness, err error) {
	e.askedForCertificate = false
	if w, err = e.connect(ctx); err != nil {
		return nil, err
	}
	config := base.Clone()
	config.NextProtos = []string{"http/1.1", "h2"}
	config.ClientSessionCache = nil // a resumed session shows neither side's certificate
	config.GetClientCertificate = func(request *tls.CertificateRequestInfo) (*tls.Certificate, error) {
		e.askedForCertificate = true
		return clientCertificate(base, request)
	}
	secure := tls.Client(w.raw, config)
	w.conn, w.in = secure, bufio.NewReader(secure)
	if err := secure.HandshakeContext(ctx); err != nil {
		if isTimeout(err) && w.awaitsMore() {
			e.deaf, err = true, io.EOF
		}
		_ = w.raw.Close()
		return nil, err
	}
	return w, nil
}

// clientCertificate chooses as crypto/tls does.
func clientCertificate(config *tls.Config, request *tls.CertificateRequestInfo) (*tls.Certificate, error) {
	if config.GetClientCertificate != nil {
		return config.GetClientCertificate(request)
	}
	for _, certificate := range config.Certificates {
		if request.SupportsCertificate(&certificate) == nil {
			return &certificate, nil
		}
	}
	return &tls.Certificate{}, nil
}

func (e *examiner) host() string {
	if e.address.Network == "unix" {
		return "localhost"
	}
	return e.address.Address
}

func isTimeout(err error) bool {
	failure, ok := errors.AsType[net.Error](err)
	return ok && failure.Timeout()
}

func isDialError(err error) bool { return isOp(err, "dial") }

// isAlert reports whether the server objected in TLS.
func isAlert(err error) bool { return isOp(err, "remote error") }

func isOp(err error, name string) bool {
	op, ok := errors.AsType[*net.OpError](err)
	return ok && op.Op == name
}
