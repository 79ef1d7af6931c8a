package h2

import (
	"encoding/binary"

	"golang.org/x/net/http2/hpack"
)

// maxKnownFields covers the fields that every call repeats.
const maxKnownFields = 16

// encoder is hpack's Encoder with a shortcut. That one hashes each field up to
// four times, although most are the same in every call.
type encoder struct {
	out   *output
	hpack *hpack.Encoder
	known []knownField // true until the table next changes
}

// knownField is a field that the table holds, and the byte that stands for it.
type knownField struct {
	Field
	code byte
}

func newEncoder(out *output) encoder { return encoder{out: out, hpack: hpack.NewEncoder(out)} }

func (e *encoder) setTableSize(size uint32) {
	e.hpack.SetMaxDynamicTableSize(size)
	e.known = recycle(e.known)
}

// writeBlock appends to an output that has already been written to.
func (e *encoder) writeBlock(fields Fields) {
	for i := range fields {
		// hpack keeps a buffer as large as its largest field. It has to see
		// the first, before which it may owe a table size update.
		if f := &fields[i]; i > 0 && f.Size() > headerTableSize {
			e.writeLiteral(f)
		} else {
			e.writeField(f)
		}
	}
}

func (e *encoder) writeField(f *Field) {
	for i := range e.known {
		if known := &e.known[i]; known.Field == *f {
			e.out.bytes = append(e.out.bytes, known.code)
			return
		}
	}
	start := len(e.out.bytes)
	_ = e.hpack.WriteField(*f)
	// The first byte's range tells the representation: RFC 7541 section 6.
	const changesTable, indexed = 0x20, 0x80
	switch code := e.out.bytes[start:]; {
	case code[0] < changesTable:
	case code[0] < indexed:
		e.known = recycle(e.known)
	case len(code) == 1 && len(e.known) < maxKnownFields:
		e.known = append(e.known, knownField{*f, code[0]})
	}
}

// writeLiteral encodes a field that is not indexed, as section 6.2.3 has it.
func (e *encoder) writeLiteral(f *Field) {
	const neverIndexed, longLength = 0x10, 0x7f
	out := append(e.out.bytes, neverIndexed)
	for _, s := range [...]string{f.Name, f.Value} {
		out = append(out, byte(min(len(s), longLength)))
		if len(s) >= longLength {
			out = binary.AppendUvarint(out, uint64(len(s)-longLength))
		}
		out = append(out, s...)
	}
	e.out.bytes = out
}
