package load

import (
	"encoding/base64"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"math/rand/v2"
	"strings"

	"github.com/splitproxy/splitproxy/bench/internal/service"
	"github.com/splitproxy/splitproxy/bench/internal/wire"
)

const (
	// users have far more tokens than an HPACK table holds.
	users     = 64
	tokenSize = 1500
	idName    = "X-Request-ID"
)

type header struct{ name, value string }

// userHeaders are what ingress-nginx sends for a user, but for the request's id.
func userHeaders(user int, grpc bool) []header {
	address := fmt.Sprintf("203.0.113.%d", 1+user)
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
	_, _ = rand.NewChaCha8([32]byte{byte(user)}).Read(data)
	return base64.RawURLEncoding.EncodeToString(data)
}

func requestID() (id [32]byte) {
	var random [16]byte
	binary.BigEndian.PutUint64(random[:], rand.Uint64())
	binary.BigEndian.PutUint64(random[8:], rand.Uint64())
	hex.Encode(id[:], random[:])
	return id
}

// ingress makes requests as they come from an ingress: each has a new id, and
// a user chosen at random. All else is encoded ahead of time.
type ingress struct {
	scheme string
	// Each user's headers: for a call, a page over HTTP/2, and HTTP/1.1.
	call, page, lines [users][]byte
	buffer            []byte
}

func newIngress(secure bool) *ingress {
	in := &ingress{scheme: scheme(secure)}
	for user := range users {
		for _, h := range userHeaders(user, true) {
			in.call[user] = wire.AppendLiteral(in.call[user], strings.ToLower(h.name), h.value)
		}
		for _, h := range userHeaders(user, false) {
			in.page[user] = wire.AppendLiteral(in.page[user], strings.ToLower(h.name), h.value)
			in.lines[user] = fmt.Appendf(in.lines[user], "%s: %s\r\n", h.name, h.value)
		}
	}
	return in
}

func scheme(secure bool) string {
	if secure {
		return "https"
	}
	return "http"
}

// block returns the headers of a Unary or a Page, valid until the next request.
func (in *ingress) block(kind Kind, timeout string) []byte {
	method, path, rest := "POST", service.SayPath, &in.call
	if kind == Page {
		method, path, rest = "GET", service.PagePath, &in.page
	}
	id := requestID()
	b := wire.AppendLiteral(in.buffer[:0], ":method", method)
	b = wire.AppendLiteral(b, ":scheme", in.scheme)
	b = wire.AppendLiteral(b, ":path", path)
	b = wire.AppendLiteral(b, ":authority", host)
	b = wire.AppendLiteral(b, "x-request-id", string(id[:]))
	if b = append(b, rest[rand.IntN(users)]...); kind != Page {
		b = wire.AppendLiteral(b, "grpc-timeout", timeout)
	}
	in.buffer = b
	return b
}

// head completes the start of an HTTP/1.1 head. It is valid until the next request.
func (in *ingress) head(start string) []byte {
	id := requestID()
	b := append(append(in.buffer[:0], start...), idName+": "...)
	b = append(append(b, id[:]...), "\r\n"...)
	in.buffer = append(append(b, in.lines[rand.IntN(users)]...), "\r\n"...)
	return in.buffer
}
