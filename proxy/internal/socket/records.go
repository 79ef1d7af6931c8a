package socket

import (
	"bytes"
	"crypto/tls"
	"reflect"
	"slices"
	"unsafe"
)

// records is where crypto/tls collects what it reads. Its buffers grow to 40 KiB
// with the first large record, and it has no way to give them back, so we reach in
// and lend it one only while it has use for it. The fields are found by name and
// type. If a later Go has others, nothing is lent and a test fails.
type records struct {
	raw, handshake *bytes.Buffer
	plain          *bytes.Reader // within raw's memory
	lent           *pooled
}

var rawField, handshakeField, plainField = fieldAt[bytes.Buffer]("rawInput"), fieldAt[bytes.Buffer]("hand"), fieldAt[bytes.Reader]("input")

// fieldAt returns the offset of a field of tls.Conn, or -1.
func fieldAt[T bytes.Buffer | bytes.Reader](name string) int {
	if field, _ := reflect.TypeFor[tls.Conn]().FieldByName(name); field.Type == reflect.TypeFor[T]() {
		return int(field.Offset)
	}
	return -1
}

// recordsOf is for a connection whose handshake is over.
func recordsOf(conn *tls.Conn) records {
	if min(rawField, handshakeField, plainField) < 0 {
		return records{}
	}
	at := func(offset int) unsafe.Pointer { return unsafe.Add(unsafe.Pointer(conn), offset) }
	return records{raw: (*bytes.Buffer)(at(rawField)), handshake: (*bytes.Buffer)(at(handshakeField)), plain: (*bytes.Reader)(at(plainField))}
}

// lend comes before a read.
func (r *records) lend() {
	if r.raw != nil && r.lent == nil {
		r.lent = borrow(recordBuffers)
		*r.raw = *bytes.NewBuffer(append(r.lent.bytes[:0], r.raw.Bytes()...))
	}
}

// takeBack leaves crypto/tls a copy of a remnant up to this size, and the buffer for a larger one.
func (r *records) takeBack(remnant int) {
	if r.raw == nil || r.plain.Len()+r.raw.Len() > remnant {
		return
	}
	plain := make([]byte, r.plain.Len())
	_, _ = r.plain.Read(plain)
	r.plain.Reset(plain)
	*r.raw = *bytes.NewBuffer(append([]byte(nil), r.raw.Bytes()...))
	if r.handshake.Cap() > 2*r.handshake.Len() {
		*r.handshake = *bytes.NewBuffer(slices.Clone(r.handshake.Bytes()))
	}
	if r.lent != nil {
		r.lent.free(r.lent.bytes)
		r.lent = nil
	}
}

// pinned returns the memory that unfinished records and messages keep.
func (r *records) pinned() (n int) {
	switch {
	case r.raw == nil:
		return 0
	case r.lent != nil:
		n = recordBufferSize
	default:
		n = r.plain.Len() + r.raw.Len()
	}
	if n += r.handshake.Len() * 2; n <= maxShelved {
		return 0
	}
	return n
}
