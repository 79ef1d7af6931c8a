package h1

import (
	"cmp"
	"crypto/rand"
	"encoding/base64"
	"net/http"
	"slices"
	"strconv"

	"github.com/splitproxy/splitproxy/proxy/internal/stream"
)

const (
	crlf          = "\r\n"
	chunkedLine   = "Transfer-Encoding: chunked\r\n"
	closeLine     = "Connection: close\r\n"
	continueReply = "HTTP/1.1 100 Continue\r\n\r\n"
	// framingRoom covers the lines that we add to a head.
	framingRoom = 256
)

// appendRequest writes a head whose body has this length, or else is chunked.
func appendRequest(p []byte, head *stream.Head, length int64) []byte {
	method := head.Method
	if method == http.MethodConnect { // RFC 8441's form of an upgrade
		method = http.MethodGet
	}
	p = append(append(append(append(p, method...), ' '), head.Target...), " HTTP/1.1\r\n"...)
	if head.Fields.Find("host") == nil {
		// HTTP/1.0 need not name a host. nginx takes neither none nor an empty one.
		p = appendLine(p, "Host", cmp.Or(head.Authority, "localhost"))
	}
	p, stated := appendFields(p, head, length)
	switch reframed := head.Version == stream.HTTP2 || head.Length < 0; {
	case length < 0:
		p = append(p, chunkedLine...)
	case !stated && (length > 0 || reframed && !slices.Contains(withoutContent, method)):
		p = appendLength(p, "Content-Length", length)
	}
	if head.Method == http.MethodConnect {
		p = appendLine(p, "Sec-WebSocket-Key", base64.StdEncoding.EncodeToString([]byte(rand.Text()[:16])))
	}
	return append(appendUpgrade(p, head), crlf...)
}

// withoutContent are the methods that need no length, by RFC 9110 section 8.6. For any
// other, some servers would answer 411.
var withoutContent = []string{http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace, http.MethodDelete}

// appendResponse writes a head that states length, unless that is negative.
func appendResponse(p []byte, head *stream.Head, length int64, chunked, last bool) []byte {
	phrase := head.Phrase
	if !fromHTTP1(head) {
		phrase = http.StatusText(head.Status)
	}
	p = strconv.AppendInt(append(p, "HTTP/1.1 "...), int64(head.Status), 10)
	p = append(append(append(p, ' '), phrase...), crlf...)
	p, stated := appendFields(p, head, length)
	if chunked {
		p = append(p, chunkedLine...)
	} else if !stated && length >= 0 {
		p = appendLength(p, "Content-Length", length)
	}
	if last {
		p = append(p, closeLine...)
	}
	return append(appendUpgrade(p, head), crlf...)
}

func fromHTTP1(head *stream.Head) bool {
	return head.Version == stream.HTTP10 || head.Version == stream.HTTP11
}

// appendFields keeps each field's place, but trusts none with the framing or
// the host. It reports whether it has stated the length.
func appendFields(p []byte, head *stream.Head, length int64) (_ []byte, stated bool) {
	translated := !fromHTTP1(head)
	hasHost, hasCookie := false, false
	for i := range head.Fields {
		f, start := &head.Fields[i], len(p)
		switch {
		case f.Is("content-length"):
			if stated || length < 0 {
				continue
			}
			p, stated = appendLength(p, f.Name, length), true
		case f.Is("host") && head.Method != "":
			if hasHost {
				continue
			}
			p, hasHost = appendLine(p, f.Name, head.Authority), true
		case translated && f.Is("cookie"):
			if hasCookie {
				continue
			}
			p, hasCookie = appendCookies(p, head.Fields[i:]), true
		case head.Method == http.MethodConnect && f.Is("sec-websocket-key"):
			continue
		default:
			p = appendLine(p, f.Name, f.Value)
		}
		if translated {
			capitalize(p[start:][:len(f.Name)])
		}
	}
	return p, stated
}

// appendCookies joins what HTTP/2 may split, by RFC 9113 section 8.2.3.
func appendCookies(p []byte, fields stream.Fields) []byte {
	separator := "cookie: "
	for i := range fields {
		if fields[i].Is("cookie") {
			p, separator = append(append(p, separator...), fields[i].Value...), "; "
		}
	}
	return append(p, crlf...)
}

// capitalize gives a name from HTTP/2 the case that HTTP/1 programs are used to.
func capitalize(name []byte) {
	for i, c := range name {
		if (i == 0 || name[i-1] == '-') && 'a' <= c && c <= 'z' {
			name[i] = c - ('a' - 'A')
		}
	}
}

func appendUpgrade(p []byte, head *stream.Head) []byte {
	if head.Upgrade == "" {
		return p
	}
	return appendLine(append(p, "Connection: Upgrade\r\n"...), "Upgrade", head.Upgrade)
}

func appendLine(p []byte, name, value string) []byte {
	return append(append(append(append(p, name...), ": "...), value...), crlf...)
}

func appendLength(p []byte, name string, length int64) []byte {
	return append(strconv.AppendInt(append(append(p, name...), ": "...), length, 10), crlf...)
}

func appendChunkSize(p []byte, size int) []byte {
	return append(strconv.AppendInt(p, int64(size), 16), crlf...)
}

func appendLastChunk(p []byte, trailers stream.Fields) []byte {
	p = append(p, "0\r\n"...)
	for i := range trailers {
		if f := &trailers[i]; !barredFromTrailers(f) {
			p = appendLine(p, f.Name, f.Value)
		}
	}
	return append(p, crlf...)
}
