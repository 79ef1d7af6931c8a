package health

import (
	"errors"
	"os"
)

type Failure struct {
	problem, cure string
	cause         error // may be nil
}

var (
	wantsTLS = &Failure{
		problem: "the backend expects TLS",
		cure:    "set SPLITPROXY_FOLLOW_BACKEND=true, write the backend as https://host:port, or turn the server's TLS off (Argo CD: server.insecure)",
	}
	lacksTLS = &Failure{
		problem: "the backend does not speak TLS",
		cure:    "write the backend as host:port, without https://",
	}
	unverified = &Failure{
		problem: "the backend's certificate cannot be verified",
		cure:    "set SPLITPROXY_BACKEND_CA_FILE and SPLITPROXY_BACKEND_SERVER_NAME, or SPLITPROXY_BACKEND_SKIP_VERIFY=true for a server in the same pod",
	}
	wantsCertificate = &Failure{
		problem: "the backend wants a client certificate that it trusts",
		cure: "set SPLITPROXY_BACKEND_CERT_FILE and SPLITPROXY_BACKEND_KEY_FILE to one from a CA that the server accepts, " +
			"and SPLITPROXY_TLS_CLIENT_CA_FILE to that CA, so that the sidecar asks clients in its place",
	}
	weakCiphers = &Failure{
		problem: "the backend takes neither TLS 1.3 nor an AEAD cipher",
		cure:    "give the server one, or name its ciphers in SPLITPROXY_TLS_CIPHERS",
	}
	unanswered = &Failure{problem: "the backend has not answered yet"}
)

func unreachable(cause error) *Failure {
	return &Failure{problem: "the backend is unreachable", cause: cause}
}

func (f Failure) because(cause error) *Failure {
	f.cause = cause
	return &f
}

func (f *Failure) Error() string {
	text := f.problem
	if f.cause != nil {
		text += ": " + f.cause.Error()
	}
	if f.cure != "" {
		text += "; " + f.cure
	}
	return text
}

func (f *Failure) Unwrap() error { return f.cause }

func (f *Failure) isMistake() bool { return f != nil && f.cure != "" }

func (f *Failure) isSlowness() bool { return f != nil && errors.Is(f.cause, os.ErrDeadlineExceeded) }

// is reports whether two findings, either of which may be nil, are of one kind.
func (f *Failure) is(other *Failure) bool {
	if f == nil || other == nil {
		return f == other
	}
	return f.problem == other.problem
}
