package wire

import (
	"bytes"
	"encoding/binary"
	"slices"

	"golang.org/x/net/http2/hpack"
)

// The first byte of each HPACK representation, from RFC 7541, section 6.
const (
	indexed     = 0x80
	inserting   = 0x40
	resizing    = 0x20
	firstIndex  = 62 // of the dynamic table
	defaultSize = 4096
)

// Field is a header that is encoded ahead of time.
type Field struct {
	name    string
	size    int
	literal []byte // as the first header of a connection
	value   []byte // the end of literal, if it spells out the name
}

// Fields is a header list.
type Fields []*Field

// NewField encodes a header whose name is under 127 bytes.
func NewField(name, value string) *Field {
	var literal bytes.Buffer
	field := hpack.HeaderField{Name: name, Value: value}
	_ = hpack.NewEncoder(&literal).WriteField(field) // a bytes.Buffer does not fail
	f := &Field{name: name, size: int(field.Size()), literal: literal.Bytes()}
	if f.literal[0] == inserting {
		f.value = f.literal[2+f.literal[1]&0x7f:]
	}
	return f
}

// encoder uses the dynamic table as hpack.Encoder does, whose hashing was a
// third of the cost of a call. It remembers only the newest entry of each name.
type encoder struct {
	newest       []entry
	count, total int // of all entries ever inserted, and their size
	limit        int
	resized      bool
	block        []byte
}

// entry has the encoder's count and total from just before it was inserted.
type entry struct {
	field        *Field
	count, total int
}

// shrink obeys the peer's SETTINGS_HEADER_TABLE_SIZE.
func (e *encoder) shrink(limit int) {
	if limit < e.limit {
		e.limit, e.resized = limit, true
	}
}

// encode returns a block that is valid until the next call.
func (e *encoder) encode(fields Fields) []byte {
	e.block = e.block[:0]
	if e.resized {
		e.integer(resizing, e.limit)
		e.resized = false
	}
	for _, field := range fields {
		e.field(field)
	}
	return e.block
}

func (e *encoder) field(f *Field) {
	if f.literal[0]&indexed != 0 {
		e.block = append(e.block, f.literal...)
		return
	}
	slot := slices.IndexFunc(e.newest, func(old entry) bool { return old.field.name == f.name })
	if slot < 0 {
		slot, e.newest = len(e.newest), append(e.newest, entry{})
	}
	old := &e.newest[slot]
	present := old.field != nil && e.total-old.total <= e.limit
	index := firstIndex + e.count - old.count - 1
	switch {
	case present && old.field == f:
		e.integer(indexed, index)
		return
	case present && f.value != nil:
		e.integer(inserting, index)
		e.block = append(e.block, f.value...)
	default:
		e.block = append(e.block, f.literal...)
	}
	*old = entry{field: f, count: e.count, total: e.total}
	e.count++
	e.total += f.size
}

// integer appends value with the prefix that is left beside the kind's bit.
func (e *encoder) integer(kind byte, value int) {
	most := int(kind) - 1
	e.block = append(e.block, kind|byte(min(value, most)))
	if value >= most {
		e.block = binary.AppendUvarint(e.block, uint64(value-most))
	}
}
