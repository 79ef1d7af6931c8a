package load

import (
	"encoding/base64"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"

	"github.com/splitproxy/splitproxy/bench/internal/service"
	"github.com/splitproxy/splitproxy/bench/internal/wire"
)

const (
	// usualUsers have far more tokens than an HPACK table holds.
	usualUsers = 64
	tokenSize  = 1500
	idName     = "X-Request-ID"
)

type header struct{ name, value string }

// userHeaders are what ingress-nginx sends for a user, but for the request's id.
func userHeaders(user int, grpc bool) []header {
	address := fmt.Sprintf("203.0.113.%d", 1+user%250)
	headers := []header{
		{"X-Real-IP", address}, {"X-Forwarded-For", address}, {"X-Forwarded-Host", host},
		{"X-Forwarded-Port", "443"}, {"X-Forwarded-Proto", "https"}, {"X-Scheme", "https"},
		{"user-agent", userAgent},
	}
	if grpc {
		return append(headers, header{"content-type", "application/grpc"}, header{"te", "trailers"}, header{"authorization", "Bearer " + token(user)})
	}
	return append(headers, header{"accept", "*/*"}, header{"cookie", "session=" + token(user)})
}

// token has a JWT's alphabet, and so its length in Huffman's code.
func token(user int) string {
	data := make([]byte, base64.RawURLEncoding.DecodedLen(tokenSize))
	_, _ = rand.NewChaCha8([32]byte{byte(user), byte(user >> 8)}).Read(data)
	return base64.RawURLEncoding.EncodeToString(data)
}

func requestID() string { return fmt.Sprintf("%016x%016x", rand.Uint64(), rand.Uint64()) }

// user has its headers encoded ahead of time: for a call, a page over HTTP/2, and HTTP/1.1.
type user struct{ call, page, lines []byte }

// users grows to the most that a plan has needed.
var users []user

// ingress makes requests as they come from an ingress: each has a new id, and
// a user chosen at random.
type ingress struct {
	scheme string
	users  []user
	buffer []byte
}

func newIngress(secure bool, count int) *ingress {
	for len(users) < count {
		var u user
		for _, h := range userHeaders(len(users), true) {
			u.call = wire.AppendLiteral(u.call, strings.ToLower(h.name), h.value)
		}
		for _, h := range userHeaders(len(users), false) {
			u.page = wire.AppendLiteral(u.page, strings.ToLower(h.name), h.value)
			u.lines = fmt.Appendf(u.lines, "%s: %s\r\n", h.name, h.value)
		}
		users = append(users, u)
	}
	return &ingress{scheme: scheme(secure), users: users[:count]}
}

func (in *ingress) someone() user { return in.users[rand.IntN(len(in.users))] }

// timeout differs from call to call, as the time that remains to a real client does.
func timeout() string { return strconv.Itoa(99_999_000+rand.IntN(1000)) + "u" }

var paths = [...]string{Unary: service.SayPath, Page: service.PagePath, watch: service.WatchPath, publish: service.PublishPath}

func scheme(secure bool) string {
	if secure {
		return "https"
	}
	return "http"
}

// block returns the headers of a call, valid until the next request.
func (in *ingress) block(kind Kind) []byte {
	method, rest := "POST", in.someone().call
	if kind == Page {
		method, rest = "GET", in.someone().page
	}
	b := wire.AppendLiteral(in.buffer[:0], ":method", method)
	b = wire.AppendLiteral(b, ":scheme", in.scheme)
	b = wire.AppendLiteral(b, ":path", paths[kind])
	b = wire.AppendLiteral(b, ":authority", host)
	b = wire.AppendLiteral(b, "x-request-id", requestID())
	if b = append(b, rest...); kind == Unary {
		b = wire.AppendLiteral(b, "grpc-timeout", timeout())
	}
	in.buffer = b
	return b
}

// head completes the start of an HTTP/1.1 head. It is valid until the next request.
func (in *ingress) head(start string) []byte {
	in.buffer = fmt.Appendf(in.buffer[:0], "%s%s: %s\r\n%s\r\n", start, idName, requestID(), in.someone().lines)
	return in.buffer
}
