package h2

import (
	"net/http"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/splitproxy/splitproxy/proxy/internal/stream"
)

// pseudoSet has a bit for each pseudo-header.
type pseudoSet uint8

const (
	hasMethod pseudoSet = 1 << iota
	hasScheme
	hasAuthority
	hasPath
	hasProtocol
	hasStatus
)

// headerBlock is the header block being read.
type headerBlock struct {
	streamID  uint32 // zero between blocks
	end       bool
	frames    int
	fragments []byte // used only for a block of several frames

	head          *stream.Head
	size          int
	spares        int // fields kept past the limit
	pseudo        pseudoSet
	malformed     bool
	hasConnection bool
}

func (h *headerBlock) oversized() bool { return h.size > stream.MaxHeadSize }

// add receives a decoded field, and checks what RFC 9113 section 8.2 asks of it,
// unless it is known to be plain. It reports whether it is.
func (h *headerBlock) add(f *stream.Field, plain bool) bool {
	switch h.size += f.Size(); {
	case h.oversized():
		h.addSpare(f)
	case plain:
		h.head.Fields = append(h.head.Fields, *f)
	case !stream.ValidValue(f.Value):
		h.malformed = true
	case strings.HasPrefix(f.Name, ":"):
		h.addPseudo(f)
	case h.validRegular(f):
		h.head.Fields = append(h.head.Fields, *f)
		return f.Name != "content-length"
	default:
		h.malformed = true
	}
	return plain
}

// addSpare keeps, past the limit, only what decides the form of the refusal.
func (h *headerBlock) addSpare(f *stream.Field) {
	const maxSpares = 8
	if decisive := f.Name == "content-type" || f.Name == "accept" || f.Name == "origin"; decisive && h.spares < maxSpares {
		if h.spares++; stream.ValidValue(f.Value) {
			h.head.Fields = append(h.head.Fields, *f)
		}
	}
}

func (h *headerBlock) addPseudo(f *stream.Field) {
	var bit pseudoSet
	switch head := h.head; f.Name {
	case ":method":
		bit, head.Method = hasMethod, f.Value
	case ":scheme":
		bit, head.Scheme = hasScheme, f.Value
	case ":authority":
		bit, head.Authority = hasAuthority, f.Value
	case ":path":
		bit, head.Target = hasPath, f.Value
	case ":protocol":
		bit, head.Upgrade = hasProtocol, f.Value
	case ":status":
		if bit = hasStatus; len(f.Value) == 3 {
			head.Status, _ = strconv.Atoi(f.Value)
		}
	}
	h.malformed = h.malformed || bit == 0 || h.pseudo&bit != 0 || len(h.head.Fields) > 0
	h.pseudo |= bit
}

var lowerToken = func() (valid [256]bool) {
	for c := range valid {
		valid[c] = httpguts.IsTokenRune(rune(c)) && stream.Lower(byte(c)) == byte(c)
	}
	return valid
}()

func (h *headerBlock) validRegular(f *stream.Field) bool {
	switch f.Name {
	case "connection":
		h.hasConnection = true
		return false
	case "", "keep-alive", "proxy-connection", "transfer-encoding", "upgrade":
		return false
	case "te":
		return strings.EqualFold(f.Value, "trailers")
	case "content-length":
		n, err := strconv.ParseUint(f.Value, 10, 63)
		agrees := h.head.Length < 0 || h.head.Length == int64(n)
		h.head.Length = int64(n)
		return err == nil && agrees
	}
	for i := range len(f.Name) {
		if !lowerToken[f.Name[i]] {
			return false
		}
	}
	return true
}

// validRequest also ensures that the parts are safe in an HTTP/1 request line.
func (h *headerBlock) validRequest() bool {
	head := h.head
	if head.Authority == "" {
		head.Authority = head.Fields.Get("host")
	}
	switch connect := head.Method == http.MethodConnect; {
	case h.malformed || h.pseudo&hasStatus != 0 || h.end && head.Length > 0,
		!httpguts.ValidHeaderFieldName(head.Method) || !httpguts.ValidHostHeader(head.Authority),
		!connect && head.Upgrade != "":
		return false
	case connect && head.Upgrade == "":
		return head.Authority != "" && h.pseudo == hasMethod|hasAuthority
	case head.Target == "*":
		return head.Method == http.MethodOptions && head.Scheme != ""
	}
	return head.Scheme != "" && strings.HasPrefix(head.Target, "/") && stream.ValidTarget(head.Target)
}

func (h *headerBlock) validResponse() bool {
	return h.pseudo == hasStatus && h.head.Status >= http.StatusContinue && h.head.Status != http.StatusSwitchingProtocols
}
