package h1

import (
	"cmp"
	"net/http"
	"net/textproto"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/splitproxy/splitproxy/proxy/internal/stream"
)

var (
	errRequestLine = malformed("the request line is not a method, a target and a version")
	errStatusLine  = malformed("the status line is not a version and a status")
	errTarget      = malformed("the request target is neither a path nor an http or https URL")
	errHost        = malformed("the Host header is missing, repeated or invalid")
	errFolded      = malformed("a header is folded over several lines")
	errName        = malformed("a header's name is not a token followed at once by a colon")
	errValue       = malformed("a header's value holds a control character")
	errLength      = malformed("Content-Length is not one number")
	errTwoFramings = malformed("Content-Length and Transfer-Encoding are both present")
	errNotChunked  = malformed("Transfer-Encoding does not end in chunked, or is used in HTTP/1.0")
	errChunk       = malformed("the body's chunked encoding is invalid")
	errCutShort    = malformed("the message ended before it was complete")

	errCoding  = &stream.Malformed{Status: http.StatusNotImplemented, Cause: "the only supported Transfer-Encoding is chunked"}
	errVersion = &stream.Malformed{Status: http.StatusHTTPVersionNotSupported, Cause: "the HTTP version is not 1.0 or 1.1"}
)

func malformed(cause string) *stream.Malformed {
	return &stream.Malformed{Status: http.StatusBadRequest, Cause: cause}
}

func cutLine(text string) (line, rest string) {
	if end := strings.IndexByte(text, '\n'); end >= 0 {
		text, rest = text[:end], text[end+1:]
	}
	return strings.TrimSuffix(text, "\r"), rest
}

// parseRequest fills in as much of head as it can, even if it fails.
func parseRequest(text string, head *stream.Head) (h hop, err error) {
	line, text := cutLine(text)
	err = cmp.Or(parseRequestLine(line, head), h.parseFields(text, head))
	if err != nil {
		return h, err
	}
	host := head.Fields.Get("host")
	ordinary := head.Version == stream.HTTP11 && head.Method != http.MethodConnect
	if h.hosts > 1 || h.hosts == 0 && ordinary || !httpguts.ValidHostHeader(host) {
		return h, errHost
	}
	if head.Authority == "" {
		head.Authority = host
	}
	if err := h.frame(head); err != nil {
		return h, err
	}
	if !h.chunked {
		head.Length = max(head.Length, 0)
	}
	// A tunnel that spoke h2c would reach the backend's gRPC side through the web
	// pool, with forwarded headers of the client's choosing.
	if h.upgrades && ordinary && len(h.upgrade) <= maxUpgrade && !hasToken(h.upgrade, "h2c") {
		head.Upgrade = h.upgrade
	}
	h.expectsContinue = h.expectsContinue && head.Version == stream.HTTP11 && head.Length != 0
	return h, nil
}

func hasToken(list, token string) bool {
	return httpguts.HeaderValuesContainsToken([]string{list}, token)
}

func parseRequestLine(line string, head *stream.Head) (err error) {
	method, line, _ := strings.Cut(line, " ")
	target, version, _ := strings.Cut(strings.TrimLeft(line, " "), " ")
	if !httpguts.ValidHeaderFieldName(method) || !stream.ValidTarget(target) {
		return errRequestLine
	}
	head.Method = method
	if head.Version, err = parseVersion(strings.Trim(version, " "), errRequestLine); err != nil {
		return err
	}
	if target[0] == '/' || target == "*" && method == http.MethodOptions {
		head.Target = target
	} else if method != http.MethodConnect {
		return parseAbsolute(target, head)
	}
	return nil
}

func parseVersion(s string, otherwise error) (stream.Version, error) {
	digit := func(c byte) bool { return '0' <= c && c <= '9' }
	switch {
	case len(s) != len("HTTP/1.1") || s[:5] != "HTTP/" || !digit(s[5]) || s[6] != '.' || !digit(s[7]):
		return stream.HTTP11, otherwise
	case s[5] != '1':
		return stream.HTTP11, errVersion
	case s[7] == '0':
		return stream.HTTP10, nil
	}
	return stream.HTTP11, nil
}

// parseAbsolute turns a URL into a path. Its authority replaces Host (section
// 3.2.2), without the password that may come with it.
func parseAbsolute(target string, head *stream.Head) error {
	scheme, rest, _ := strings.Cut(target, "://")
	if !strings.EqualFold(scheme, "http") && !strings.EqualFold(scheme, "https") {
		return errTarget
	}
	end := strings.IndexAny(rest, "/?")
	if end < 0 {
		end = len(rest)
	}
	authority, path := rest[strings.LastIndexByte(rest[:end], '@')+1:end], rest[end:]
	switch {
	case authority == "" || !httpguts.ValidHostHeader(authority) || strings.ContainsAny(rest[:end], `#\`):
		return errTarget
	case path == "" && head.Method == http.MethodOptions:
		path = "*"
	case path == "" || path[0] == '?':
		path = head.Join("/", path)
	}
	head.Authority, head.Target = authority, path
	return nil
}

func parseStatusLine(line string, head *stream.Head) (err error) {
	version, line, _ := strings.Cut(line, " ")
	status, phrase, _ := strings.Cut(strings.TrimLeft(line, " "), " ")
	if head.Version, err = parseVersion(version, errStatusLine); err != nil {
		return err
	}
	head.Status, _ = strconv.Atoi(status)
	head.Phrase = phrase
	if len(status) != 3 || head.Status < http.StatusContinue || !stream.ValidValue(phrase) {
		return errStatusLine
	}
	return nil
}

func parseResponse(text string, head *stream.Head) (h hop, err error) {
	line, text := cutLine(text)
	if err := cmp.Or(parseStatusLine(line, head), h.parseFields(text, head), h.frame(head)); err != nil {
		return h, err
	}
	if head.Status == http.StatusSwitchingProtocols || head.Status == http.StatusUpgradeRequired {
		head.Upgrade = h.upgrade
	}
	return h, nil
}

// parseTrailers drops what only a head may say.
func parseTrailers(text string, into *stream.Head, response bool) error {
	for text != "" {
		var line string
		line, text = cutLine(text)
		f, err := parseField(line, response)
		if err != nil {
			return err
		}
		if !barredFromTrailers(&f) {
			into.Fields = append(into.Fields, f)
		}
	}
	return nil
}

var notTrailers = []string{"connection", "content-length", "host", "keep-alive", "proxy-connection", "te", "trailer", "transfer-encoding", "upgrade"}

func barredFromTrailers(f *stream.Field) bool { return slices.ContainsFunc(notTrailers, f.Is) }

// parseField removes space before the colon of a response, as section 5.1 has a proxy do.
func parseField(line string, response bool) (stream.Field, error) {
	colon := 0
	for colon < len(line) && httpguts.IsTokenRune(rune(line[colon])) {
		colon++
	}
	name, rest := line[:colon], line[colon:]
	if response && !strings.HasPrefix(rest, ":") {
		rest = strings.TrimLeft(rest, " \t")
	}
	value, found := strings.CutPrefix(rest, ":")
	switch {
	case line != "" && (line[0] == ' ' || line[0] == '\t'):
		return stream.Field{}, errFolded
	case !found || name == "":
		return stream.Field{}, errName
	case !stream.ValidValue(value):
		return stream.Field{}, errValue
	}
	return stream.Field{Name: name, Value: textproto.TrimString(value)}, nil
}
