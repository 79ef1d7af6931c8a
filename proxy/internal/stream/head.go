package stream

import (
	"sync"
	"unsafe"

	"github.com/splitproxy/splitproxy/proxy/internal/poison"
)

type Version uint8

// Local marks a head that the proxy made itself.
const (
	Local Version = iota
	HTTP10
	HTTP11
	HTTP2
)

// UnknownLength is the Length of a body that is measured only by its end.
const UnknownLength = -1

// Head is the start of a request or a response, without hop-by-hop fields.
type Head struct {
	Method, Scheme, Authority, Target string

	Status int
	Phrase string

	// Upgrade is the protocol that a request offers, or that a response takes up.
	// Such a request does not end with its body: after a 101, data goes on both
	// ways, and each side's end is the end of its half of the tunnel.
	Upgrade string
	// Length decides the framing, whatever a Content-Length among Fields says.
	Length  int64
	Fields  Fields
	Version Version

	text []byte // backs those of the strings that the head owns
}

var heads = sync.Pool{New: func() any { return new(Head) }}

// NewHead returns an empty head in pooled memory.
func NewHead(version Version) *Head {
	h := heads.Get().(*Head)
	h.Version, h.Length = version, UnknownLength
	return h
}

// Free returns the head's memory, and with it every string that the head owns.
func (h *Head) Free() {
	const maxPooledFields, maxPooledText = 128, 16 << 10
	if h == nil {
		return
	}
	if poison.Fill(h.text); cap(h.Fields) <= maxPooledFields && cap(h.text) <= maxPooledText {
		clear(h.Fields)
		*h = Head{Fields: h.Fields[:0], text: h.text[:0]}
		heads.Put(h)
	}
}

// Interim reports whether another response follows this one.
func (h *Head) Interim() bool { return h.Status < 200 && h.Status != 101 }

// Repeatable reports whether the request may run twice. An Idempotency-Key does
// not make it so.
func (h *Head) Repeatable() bool {
	switch h.Method {
	case "GET", "HEAD", "OPTIONS", "TRACE", "CONNECT":
		return h.Length == 0
	}
	return false
}

func (h *Head) Add(name, value string) { h.Fields = append(h.Fields, Field{Name: name, Value: value}) }

// Spare returns an empty slice with room for n bytes, for Own.
func (h *Head) Spare(n int) []byte {
	if cap(h.text)-len(h.text) < n {
		h.text = make([]byte, 0, max(n, 2*cap(h.text))) // earlier strings keep the old array
	}
	return h.text[len(h.text):]
}

// Own makes a string of the bytes that were just appended, within its room, to
// the result of Spare. The string lasts as long as the head.
func (h *Head) Own(p []byte) string {
	h.text = h.text[:len(h.text)+len(p)]
	return Lend(p)
}

// Join concatenates parts into a string that lasts as long as the head.
func (h *Head) Join(parts ...string) string {
	size := 0
	for _, part := range parts {
		size += len(part)
	}
	p := h.Spare(size)
	for _, part := range parts {
		p = append(p, part...)
	}
	return h.Own(p)
}

// Size returns about what RFC 9113 counts, and never less.
func (h *Head) Size() int {
	const pseudoFields = 4*fieldOverhead + len(":method:scheme:authority:path")
	return pseudoFields + h.lineSize() + h.Fields.Size()
}

func (h *Head) lineSize() int {
	return len(h.Method) + len(h.Scheme) + len(h.Authority) + len(h.Target) + len(h.Phrase) + len(h.Upgrade)
}

// Footprint returns the memory that a clone occupies.
func (h *Head) Footprint() int {
	if h == nil {
		return 0
	}
	return int(unsafe.Sizeof(*h)) + cap(h.text) + cap(h.Fields)*int(unsafe.Sizeof(Field{}))
}

// Clone returns a head that owns all its strings, to be kept until Free.
func (h *Head) Clone() *Head {
	c := NewHead(h.Version)
	text := c.Spare(h.lineSize() + h.Fields.Size() - len(h.Fields)*fieldOverhead)
	own := func(s string) string {
		text = append(text, s...)
		return Lend(text[len(text)-len(s):])
	}
	c.Method, c.Scheme, c.Authority, c.Target = own(h.Method), own(h.Scheme), own(h.Authority), own(h.Target)
	c.Status, c.Phrase, c.Upgrade, c.Length = h.Status, own(h.Phrase), own(h.Upgrade), h.Length
	c.Fields = append(c.Fields, h.Fields...)
	for i := range c.Fields {
		f := &c.Fields[i]
		f.Name, f.Value = own(f.Name), own(f.Value)
	}
	c.Own(text)
	return c
}

// Clone returns a head that owns a copy of f, and holds nothing else.
func (f Fields) Clone() *Head { return (&Head{Fields: f}).Clone() }
