package e2e

import (
	"crypto/md5"
	"fmt"
	"math/rand/v2"
	"regexp"
	"strconv"
	"strings"
)

// framed is one request of a pipeline.
type framed struct {
	method, target string
	// digest is the body's. It is empty if the body is malformed or cut.
	digest string
	last   bool // the proxy reads nothing after it
}

func digestOf(body string) string { return fmt.Sprintf("%x", md5.Sum([]byte(body))) }

// generator writes pipelines whose bodies look like further requests.
type generator struct {
	*rand.Rand
	seed int
}

func (g generator) pick(options ...string) string { return options[g.IntN(len(options))] }

// pipeline returns well-formed requests, and their text.
func (g generator) pipeline() (requests []framed, text string) {
	for i := range 1 + g.IntN(4) {
		decoy := fmt.Sprintf("GET /decoy/%d/%d HTTP/1.1\r\nHost: app.test\r\n\r\n", g.seed, i)
		body := g.pick("", "a=1", decoy, "0\r\n\r\n"+decoy, "\r\n\r\n"+decoy, strings.Repeat(decoy, 500))
		request := framed{g.pick("GET", "POST", "POST", "PUT", "DELETE"), fmt.Sprintf("/request/%d/%d", g.seed, i), digestOf(body), g.IntN(3) == 0}
		eol := g.pick("\r\n", "\r\n", "\r\n", "\n")
		text += g.pick("", "", "", "\r\n") + request.method + " " + request.target + " HTTP/1.1" + eol + "Host: app.test" + eol +
			g.pick("", "X-A:"+eol, "Cookie: a=\xfc"+eol, "Connection: keep-alive"+eol, "Content_Length: 3"+eol)
		switch {
		case request.last:
			text += g.pick("Transfer-Encoding: chunked", "transfer-encoding:Chunked") + eol + eol + g.chunks(body)
		case body != "" || g.IntN(2) == 0:
			text += g.pick("Content-Length: ", "content-length:", "CONTENT-LENGTH: 0") + strconv.Itoa(len(body)) + eol + eol + body
		default:
			text += eol
		}
		requests = append(requests, request)
	}
	return requests, text
}

func (g generator) chunks(body string) (text string) {
	for body != "" {
		n := 1 + g.IntN(len(body))
		text += fmt.Sprintf(g.pick("%x", "%X", "0%x"), n) + g.pick("", "", ";a=b", ` ;a="b c"`) + "\r\n" + body[:n] + "\r\n"
		body = body[n:]
	}
	return text + "0\r\n" + g.pick("", "X-Sum: 1\r\n") + "\r\n"
}

// framingSpot matches the places where a change can move the end of a request.
var framingSpot = regexp.MustCompile(`(?i)\r?\n|content-length|transfer-encoding|chunked|:|;|HTTP/1\.1|\b[0-9a-f]+\r`)

// mutate changes a few bytes at one of the first such places.
func (g generator) mutate(text string) string {
	spots := framingSpot.FindAllStringIndex(text, 80)
	if spots == nil {
		return text
	}
	at := spots[g.IntN(len(spots))][g.IntN(2)]
	switch g.IntN(5) {
	case 0:
		return text[:at] + text[min(at+1+g.IntN(2), len(text)):]
	case 1:
		return text[:max(0, at-1)] + g.pick("0", "9", "\n", " ") + text[at:]
	case 2:
		return strings.Replace(text, "Host: app.test", "Host: app.test\r\n"+g.pick(
			"Content-Length: 0", "Content-Length: 5", "Transfer-Encoding: chunked", "Transfer-Encoding: identity", "Transfer-Encoding : chunked",
			" Transfer-Encoding: chunked", "X-A: 1\rContent-Length: 0", "Connection: Content-Length, Transfer-Encoding"), 1)
	}
	return text[:at] + g.pick("\r", "\n", "\r\n", " ", "\t", "\v", "\x00", "\xa0", ",", ";", "+", "-", "0", "0x", "10000000000000000") + text[at:]
}

var (
	requestLine = regexp.MustCompile(`^[\r\n]*([^\x00- ]+) +([^\x00- ]+) +HTTP/1\.(\d) *\r?\n`)
	fieldLine   = regexp.MustCompile("^([-!#$%&'*+.^_`|~0-9A-Za-z]+):[ \t]*([^\r\n]*?)[ \t]*\r?\n")
	emptyLine   = regexp.MustCompile(`^\r?\n`)
	chunkLine   = regexp.MustCompile(`^([0-9A-Fa-f]+)[ \t]*(?:;[^\r\n]*)?\r\n`)
)

// framer reads a pipeline by RFC 9112, and shares no code with the proxy. It
// takes whatever has one reading, and stops at the first thing that has not.
type framer struct{ rest string }

func frame(text string) (requests []framed) {
	for f := (framer{text}); ; {
		line := f.take(requestLine)
		if line == nil {
			return requests
		}
		fields, ok := f.fields()
		lengths, codings := fields["content-length"], fields["transfer-encoding"]
		if !ok || codings != nil && (lengths != nil || line[3] == "0" || strings.ToLower(strings.Trim(strings.Join(codings, ","), " \t,")) != "chunked") {
			return requests
		}
		var length uint64
		for i, value := range lengths {
			n, err := strconv.ParseUint(strings.Trim(value, " \t"), 10, 63)
			if err != nil || i > 0 && n != length {
				return requests
			}
			length = n
		}
		body, whole := f.bytes(length)
		if codings != nil {
			body, whole = f.chunks()
		}
		if !whole {
			return append(requests, framed{method: line[1], target: line[2]})
		}
		requests = append(requests, framed{line[1], line[2], digestOf(body), codings != nil || line[3] == "0"})
	}
}

func (f *framer) take(pattern *regexp.Regexp) []string {
	match := pattern.FindStringSubmatch(f.rest)
	if match != nil {
		f.rest = f.rest[len(match[0]):]
	}
	return match
}

func (f *framer) fields() (fields map[string][]string, ok bool) {
	fields = map[string][]string{}
	for line := f.take(fieldLine); line != nil; line = f.take(fieldLine) {
		name := strings.ToLower(line[1])
		fields[name] = append(fields[name], strings.FieldsFunc(line[2], func(r rune) bool { return r == ',' })...)
		if fields[name] == nil {
			fields[name] = []string{""}
		}
	}
	return fields, f.take(emptyLine) != nil
}

func (f *framer) bytes(n uint64) (taken string, ok bool) {
	if n > uint64(len(f.rest)) {
		return "", false
	}
	taken, f.rest = f.rest[:n], f.rest[n:]
	return taken, true
}

func (f *framer) chunks() (body string, ok bool) {
	for line := f.take(chunkLine); line != nil; line = f.take(chunkLine) {
		size, err := strconv.ParseUint(line[1], 16, 63)
		if err == nil && size == 0 {
			_, ok = f.fields()
			return body, ok
		}
		chunk, _ := f.bytes(size + 2)
		if err != nil || !strings.HasSuffix(chunk, "\r\n") {
			break
		}
		body += chunk[:size]
	}
	return "", false
}
