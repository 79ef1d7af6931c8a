package health

import "github.com/splitproxy/splitproxy/proxy/internal/observe"

// Failure is why a backend cannot be used.
type Failure struct {
	problem, cure string
	cause         error // may be nil
}

var (
	wantsTLS         = mistake(observe.BackendWantsTLS)
	lacksTLS         = mistake(observe.BackendLacksTLS)
	unverified       = mistake(observe.BackendUnverified)
	wantsCertificate = &Failure{
		problem: "the backend wants a client certificate that it trusts",
		cure:    "set SPLITPROXY_BACKEND_CERT_FILE and SPLITPROXY_BACKEND_KEY_FILE to one from a CA that the server accepts",
	}
	unanswered = &Failure{problem: "the backend has not answered yet"}
)

func mistake(hint observe.Hint) *Failure {
	problem, cure := hint.Text()
	return &Failure{problem: problem, cure: cure}
}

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

// is reports whether two findings, either of which may be nil, are of one kind.
func (f *Failure) is(other *Failure) bool {
	if f == nil || other == nil {
		return f == other
	}
	return f.problem == other.problem
}
