package h2

import (
	"strconv"
	"strings"

	"golang.org/x/net/http/httpguts"
	"golang.org/x/net/http2/hpack"
)

// Field is one header.
type Field = hpack.HeaderField

// Fields is a header list in wire order, pseudo-headers first.
type Fields []Field

// Get returns the first value of the field with this lower-case name.
func (f Fields) Get(name string) string {
	for i := range f {
		if f[i].Name == name {
			return f[i].Value
		}
	}
	return ""
}

// Size returns the list's size as RFC 9113 counts it.
func (f Fields) Size() int {
	size := 0
	for i := range f {
		size += int(f[i].Size())
	}
	return size
}

// head is what a header list says about its message.
type head struct {
	method, scheme, path, authority, protocol, status string

	pseudo        int   // how many pseudo-headers there are
	contentLength int64 // -1 if absent
}

// parse checks what RFC 9113 section 8.2 asks of every header list.
func (h *head) parse(fields Fields) bool {
	h.contentLength = -1
	for i := range fields {
		name, value := fields[i].Name, fields[i].Value
		if !httpguts.ValidHeaderFieldValue(value) {
			return false
		}
		if strings.HasPrefix(name, ":") {
			slot := h.slot(name)
			if slot == nil || i != h.pseudo || fields[:i].has(name) {
				return false
			}
			*slot = value
			h.pseudo++
		} else if !h.parseRegular(name, value) {
			return false
		}
	}
	return true
}

func (f Fields) has(name string) bool {
	for i := range f {
		if f[i].Name == name {
			return true
		}
	}
	return false
}

func (h *head) slot(name string) *string {
	switch name {
	case ":method":
		return &h.method
	case ":scheme":
		return &h.scheme
	case ":path":
		return &h.path
	case ":authority":
		return &h.authority
	case ":protocol":
		return &h.protocol
	case ":status":
		return &h.status
	}
	return nil
}

func (h *head) parseRegular(name, value string) bool {
	switch name {
	case "connection", "keep-alive", "proxy-connection", "transfer-encoding", "upgrade":
		return false
	case "te":
		return strings.EqualFold(value, "trailers")
	case "content-length":
		n, err := strconv.ParseUint(value, 10, 63)
		agrees := h.contentLength < 0 || h.contentLength == int64(n)
		h.contentLength = int64(n)
		return err == nil && agrees
	}
	for i := range len(name) {
		if c := name[i]; 'A' <= c && c <= 'Z' || !httpguts.IsTokenRune(rune(c)) {
			return false
		}
	}
	return name != ""
}

// validRequest also ensures that the parts are safe in an HTTP/1 request line.
func (h *head) validRequest() bool {
	if h.status != "" || !httpguts.ValidHeaderFieldName(h.method) || !httpguts.ValidHostHeader(h.authority) {
		return false
	}
	switch {
	case h.method != "CONNECT" && h.protocol != "":
		return false
	case h.method == "CONNECT" && h.protocol == "":
		return h.authority != "" && h.pseudo == 2
	case h.path == "*":
		return h.method == "OPTIONS" && h.scheme != ""
	}
	return h.scheme != "" && strings.HasPrefix(h.path, "/") &&
		strings.IndexByte(h.path, ' ') < 0 && strings.IndexByte(h.path, '\t') < 0
}

func (h *head) validResponse() bool { return h.pseudo == 1 && len(h.status) == 3 }
