package h1

import (
	"cmp"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/splitproxy/splitproxy/proxy/internal/stream"
)

// maxUpgrade bounds the offer that a stream keeps until it is answered.
const maxUpgrade = 256

// hop is what a head says about its own connection. None of it is passed on.
type hop struct {
	chunked, close, expectsContinue bool

	upgrades        bool
	upgrade, coding string
	codings, hosts  int
	named           map[string]bool // by Connection, in lower case
}

func cutLine(text string) (line, rest string) {
	line, rest, _ = strings.Cut(text, "\n")
	return strings.TrimSuffix(line, "\r"), rest
}

func trim(s string) string {
	for s != "" && (s[0] == ' ' || s[0] == '\t') {
		s = s[1:]
	}
	for s != "" && (s[len(s)-1] == ' ' || s[len(s)-1] == '\t') {
		s = s[:len(s)-1]
	}
	return s
}

// parseRequest fills in as much of head as it can, even if it fails.
func parseRequest(text string, head *stream.Head) (h hop, err error) {
	line, text := cutLine(text)
	err = cmp.Or(parseRequestLine(line, head), h.parseFields(text, head))
	if err != nil {
		return h, err
	}
	host := head.Fields.Get("host")
	if h.hosts > 1 || h.hosts == 0 && head.Version == stream.HTTP11 && head.Method != http.MethodConnect || !httpguts.ValidHostHeader(host) {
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
	if h.upgrades && head.Version == stream.HTTP11 && head.Method != http.MethodConnect &&
		len(h.upgrade) <= maxUpgrade && !hasToken(h.upgrade, "h2c") {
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
	if head.Phrase = phrase; len(status) != 3 || head.Status < http.StatusContinue || !stream.ValidValue(phrase) {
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
func parseTrailers(text string, into *stream.Head) error {
	for text != "" {
		var line string
		line, text = cutLine(text)
		f, err := parseField(line)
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

func parseField(line string) (stream.Field, error) {
	name, value, found := strings.Cut(line, ":")
	switch {
	case line != "" && (line[0] == ' ' || line[0] == '\t'):
		return stream.Field{}, errFolded
	case !found || !httpguts.ValidHeaderFieldName(name):
		return stream.Field{}, errName
	case !stream.ValidValue(value):
		return stream.Field{}, errValue
	}
	return stream.Field{Name: name, Value: trim(value)}, nil
}

// parseFields reads on after a defect, for the fields that shape the refusal.
func (h *hop) parseFields(text string, head *stream.Head) (first error) {
	for text != "" {
		var line string
		line, text = cutLine(text)
		f, err := parseField(line)
		keep := false
		if err == nil {
			keep, err = h.note(&f, head)
		}
		if keep {
			head.Fields = append(head.Fields, f)
		}
		if first == nil {
			first = err
		}
	}
	if h.named != nil {
		head.Fields = slices.DeleteFunc(head.Fields, func(f stream.Field) bool { return h.named[strings.ToLower(f.Name)] })
	}
	return first
}

// note reports whether a field goes on to the next hop.
func (h *hop) note(f *stream.Field, head *stream.Head) (keep bool, err error) {
	switch {
	case f.Is("host"):
		h.hosts++
	case f.Is("content-length"):
		n, err := strconv.ParseUint(f.Value, 10, 63)
		if err != nil || head.Length >= 0 && head.Length != int64(n) {
			return false, errLength
		}
		keep, head.Length = head.Length < 0, int64(n)
		return keep, nil
	case f.Is("transfer-encoding"):
		h.coding = f.Value
		h.codings++
		return false, nil
	case f.Is("connection"):
		h.noteOptions(f.Value)
		return false, nil
	case f.Is("upgrade"):
		h.noteUpgrade(f.Value, head)
		return false, nil
	case f.Is("te"):
		keep, f.Value = hasToken(f.Value, "trailers"), "trailers"
		return keep, nil
	case f.Is("keep-alive"), f.Is("proxy-connection"):
		return false, nil
	case f.Is("expect"):
		h.expectsContinue = strings.EqualFold(f.Value, "100-continue")
	}
	return true, nil
}

func (h *hop) noteUpgrade(offer string, head *stream.Head) {
	if h.upgrade == "" {
		h.upgrade = offer
	} else if len(h.upgrade) <= maxUpgrade {
		h.upgrade = head.Join(h.upgrade, ", ", offer)
	}
}

// noteOptions lets no option remove a field that frames or routes the message.
func (h *hop) noteOptions(list string) {
	for option := range strings.SplitSeq(list, ",") {
		switch name := (stream.Field{Name: trim(option)}); {
		case name.Is("close"):
			h.close = true
		case name.Is("upgrade"):
			h.upgrades = true
		case name.Is(""), name.Is("keep-alive"), name.Is("te"), name.Is("host"), name.Is("content-length"):
		default:
			if h.named == nil {
				h.named = make(map[string]bool)
			}
			h.named[strings.ToLower(name.Name)] = true
		}
	}
}

// frame decides between chunks and a length, by sections 6.1 and 6.3.
func (h *hop) frame(head *stream.Head) error {
	h.close = h.close || head.Version == stream.HTTP10
	last := stream.Field{Name: trim(h.coding[strings.LastIndexByte(h.coding, ',')+1:])}
	switch {
	case h.codings == 0:
	case head.Length >= 0:
		return errTwoFramings
	case head.Version == stream.HTTP10 || !last.Is("chunked"):
		return errNotChunked
	case h.codings > 1 || len(last.Name) != len(h.coding):
		return errCoding
	default:
		h.chunked = true
	}
	return nil
}
