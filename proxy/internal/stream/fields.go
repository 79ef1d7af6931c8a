package stream

import (
	"encoding/binary"
	"slices"
	"strings"
	"unsafe"

	"golang.org/x/net/http/httpguts"
)

// fieldOverhead is what RFC 9113 adds to the size of each field.
const fieldOverhead = 32

// Field is one header or trailer. Its name keeps the sender's letter case.
type Field struct {
	Name, Value string
	// Sensitive forbids every later hop to compress it.
	Sensitive bool
}

// Is reports whether the field has this lower-case name.
func (f *Field) Is(name string) bool { return len(f.Name) == len(name) && folds(f.Name, name) }

func folds(s, lower string) bool {
	return s == lower || Lower(s[0]) == lower[0] && strings.EqualFold(s, lower)
}

// Lower returns c in lower case, if it is an ASCII letter.
func Lower(c byte) byte {
	if c-'A' <= 'Z'-'A' {
		return c + 'a' - 'A'
	}
	return c
}

// Size returns the field's size as RFC 9113 counts it.
func (f *Field) Size() int { return len(f.Name) + len(f.Value) + fieldOverhead }

// Fields is a list in wire order.
type Fields []Field

// Find returns the first field with this lower-case name, or nil.
func (f Fields) Find(name string) *Field {
	for i := range f {
		if f[i].Is(name) {
			return &f[i]
		}
	}
	return nil
}

// Get returns the first value of the field with this lower-case name.
func (f Fields) Get(name string) string {
	if field := f.Find(name); field != nil {
		return field.Value
	}
	return ""
}

// Without removes, in place, the fields with these lower-case names.
func (f Fields) Without(names ...string) Fields {
	return slices.DeleteFunc(f, func(field Field) bool { return slices.ContainsFunc(names, field.Is) })
}

// Size returns the list's size as RFC 9113 counts it.
func (f Fields) Size() int {
	size := 0
	for i := range f {
		size += f[i].Size()
	}
	return size
}

// ValidValue is httpguts.ValidHeaderFieldValue, many bytes at a time, because
// most of a request is one long token.
func ValidValue(value string) bool {
	const ones, highs = 0x0101010101010101, 0x8080808080808080
	// A high bit appears if a byte is under a space, or from DEL up.
	doubt := func(p []byte) uint64 {
		word := binary.LittleEndian.Uint64(p)
		return (word - ones*' ') | (word + ones) | word
	}
	p, doubts := unsafe.Slice(unsafe.StringData(value), len(value)), uint64(0)
	for ; len(p) > 32; p = p[32:] {
		doubts |= doubt(p[:8]) | doubt(p[8:16]) | doubt(p[16:24]) | doubt(p[24:32])
	}
	for ; len(p) >= 8; p = p[8:] {
		doubts |= doubt(p)
	}
	for _, c := range p {
		doubts |= uint64((c - ' ') | (c + 1) | c)
	}
	return doubts&highs == 0 || httpguts.ValidHeaderFieldValue(value)
}

// ValidTarget reports whether target is safe in an HTTP/1 request line.
func ValidTarget(target string) bool {
	for i := range len(target) {
		if c := target[i]; c <= ' ' || c == 0x7f {
			return false
		}
	}
	return target != ""
}

// Lend returns p as a string, without a copy. The string changes if p does, so
// it is fit only for a Head or Fields that are lent.
func Lend(p []byte) string { return unsafe.String(unsafe.SliceData(p), len(p)) }
