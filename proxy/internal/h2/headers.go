package h2

import (
	"encoding/binary"
	"net/http"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpguts"
	"golang.org/x/net/http2"

	"github.com/splitproxy/splitproxy/proxy/internal/stream"
)

func (c *Conn) onHeaderFragment(header http2.FrameHeader, fragment []byte) error {
	block := &c.block
	if header.Type == http2.FrameHeaders {
		var err error
		if fragment, err = block.begin(header, fragment); err != nil {
			return err
		}
	}
	last := header.Flags.Has(http2.FlagHeadersEndHeaders)
	if block.frames++; block.frames > 1 || !last {
		if block.frames > maxHeaderFrames || len(block.fragments)+len(fragment) > maxHeaderBlock {
			return stream.LimitHeaderSize
		}
		block.fragments = append(block.fragments, fragment...)
		fragment = block.fragments
	}
	if !last {
		return nil
	}
	block.head = stream.NewHead(stream.HTTP2)
	if !c.decoder.decode(fragment, block) {
		return protocolError{http2.ErrCodeCompression, "invalid header block"}
	}
	err := c.onHeaders(block)
	block.head.Free()
	*block = headerBlock{}
	return err
}

func (h *headerBlock) begin(header http2.FrameHeader, payload []byte) ([]byte, error) {
	fragment, err := unpad(header, payload)
	if err != nil {
		return nil, err
	}
	h.streamID, h.end = header.StreamID, header.Flags.Has(http2.FlagHeadersEndStream)
	if !header.Flags.Has(http2.FlagHeadersPriority) {
		return fragment, nil
	}
	const prioritySize = 5
	if len(fragment) < prioritySize {
		return nil, protocolError{http2.ErrCodeFrameSize, "HEADERS too short for its priority"}
	}
	h.malformed = binary.BigEndian.Uint32(fragment)&maxStreamID == header.StreamID
	return fragment[prioritySize:], nil
}

func (c *Conn) onHeaders(block *headerBlock) error {
	// In the server role, only the reader changes lastID.
	if id := block.streamID; c.server != nil && id%2 == 1 && id > c.lastID {
		return c.accept(block)
	}
	var s *Stream
	var err error
	c.link.Locked(func() { s, err = c.admitHeaders(block) })
	switch {
	case s == nil || s.handler == nil:
	case block.pseudo == 0:
		s.handler.OnTrailers(c.link.Batch, s, block.head.Fields)
	default:
		s.handler.OnHead(c.link.Batch, s, block.head, block.end)
	}
	return err
}

// admitHeaders returns the stream if a response or trailers are to be delivered.
func (c *Conn) admitHeaders(block *headerBlock) (*Stream, error) {
	id, end, valid := block.streamID, block.end, !block.malformed
	c.settle(nil)
	s := c.streams[id]
	switch {
	case s == nil && c.unopened(id):
		return nil, violation("HEADERS on a stream that this peer may not open")
	case s == nil && c.abandoned(id):
		return nil, nil
	case s == nil && id == c.lastID:
		return nil, protocolError{http2.ErrCodeStreamClosed, "HEADERS on a closed stream"}
	case s == nil:
		return nil, violation("stream ids must increase")
	case s.in == inEnded:
		return nil, c.rejectStream(id, http2.ErrCodeStreamClosed)
	case block.oversized() && c.server != nil && end:
		c.link.Batch.Fault(s.handler, s, stream.LimitHeaderSize)
		s.onEndReceived(c.link.Batch)
		return nil, nil
	case block.oversized():
		s.reset(c.link.Batch, http2.ErrCodeEnhanceYourCalm, stream.LimitHeaderSize)
		return nil, nil
	case s.in == inBody:
		valid = valid && block.pseudo == 0 && end && (s.done || s.expect(0, true))
	default:
		valid = valid && block.validResponse()
		if valid && !block.head.Interim() {
			s.in = inBody
		}
		valid = valid && (s.in == inBody || !end)
	}
	if !valid {
		return nil, c.rejectStream(id, http2.ErrCodeProtocol)
	}
	deliver := !s.done
	if end {
		s.onEndReceived(c.link.Batch)
	}
	if !deliver {
		return nil, nil
	}
	return s, nil
}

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
