package h2

import (
	"encoding/binary"
	"slices"
	"strings"

	"golang.org/x/net/http2/hpack"

	"github.com/splitproxy/splitproxy/proxy/internal/stream"
)

// The first bits of each representation, from RFC 7541 section 6.
const (
	indexed      = 0x80
	addedToTable = 0x40
	tableResize  = 0x20
	neverIndexed = 0x10
	notIndexed   = 0x00

	huffmanCoded = 0x80
)

const headerTableSize = 4096

// staticTable is HPACK's, by index. The library knows it, but does not export it.
var staticTable = func() (table [62]stream.Field) {
	for i := 1; i < len(table); i++ {
		fields, _ := hpack.NewDecoder(0, nil).DecodeFull([]byte{indexed | byte(i)})
		table[i] = stream.Field{Name: fields[0].Name, Value: fields[0].Value}
	}
	return table
}()

// decoder reads HPACK. Unlike the library's, it makes no string for each field,
// and keeps nothing of a block but what the peer has put in the table.
type decoder struct {
	table       stream.Fields // oldest first
	size, limit int
}

// decode reports whether block, which must be whole, is valid HPACK.
func (d *decoder) decode(block []byte, into *headerBlock) bool {
	r := blockReader{rest: block, head: into.head}
	for len(r.rest) > 0 && r.rest[0]&^(tableResize-1) == tableResize {
		if d.limit = r.integer(tableResize - 1); r.failed || d.limit > headerTableSize {
			return false
		}
		d.evict()
	}
	for len(r.rest) > 0 {
		var f stream.Field
		switch first := r.rest[0]; {
		case first >= indexed:
			f = d.lookUp(&r, r.integer(indexed-1))
		case first >= addedToTable:
			f = d.literal(&r, addedToTable-1)
			d.insert(f)
		case first >= tableResize:
			return false
		default:
			f = d.literal(&r, neverIndexed-1)
			f.Sensitive = first >= neverIndexed
		}
		if r.failed {
			return false
		}
		into.add(f)
	}
	return true
}

func (d *decoder) lookUp(r *blockReader, index int) stream.Field {
	switch dynamic := index - len(staticTable); {
	case index == 0 || dynamic >= len(d.table):
		r.failed = true
		return stream.Field{}
	case dynamic < 0:
		return staticTable[index]
	default:
		return d.table[len(d.table)-1-dynamic]
	}
}

func (d *decoder) literal(r *blockReader, mask byte) (f stream.Field) {
	if index := r.integer(mask); index == 0 {
		f.Name = r.text()
	} else {
		f.Name = d.lookUp(r, index).Name
	}
	f.Value = r.text()
	return f
}

func (d *decoder) insert(f stream.Field) {
	if f.Size() > d.limit {
		d.table, d.size = nil, 0
		return
	}
	var both strings.Builder
	both.Grow(len(f.Name) + len(f.Value))
	both.WriteString(f.Name)
	both.WriteString(f.Value)
	d.table = append(d.table, stream.Field{Name: both.String()[:len(f.Name)], Value: both.String()[len(f.Name):]})
	d.size += f.Size()
	d.evict()
}

func (d *decoder) evict() {
	n := 0
	for ; d.size > d.limit; n++ {
		d.size -= d.table[n].Size()
	}
	d.table = slices.Delete(d.table, 0, n)
}

// blockReader reads HPACK's primitives. After a failure they are zero.
type blockReader struct {
	rest   []byte
	head   *stream.Head // owns the strings that had to be decoded
	failed bool
}

func (r *blockReader) fail() { r.rest, r.failed = nil, true }

func (r *blockReader) integer(mask byte) int {
	if len(r.rest) == 0 {
		r.fail()
		return 0
	}
	prefix := r.rest[0] & mask
	if r.rest = r.rest[1:]; prefix < mask {
		return int(prefix)
	}
	more, n := binary.Uvarint(r.rest)
	if n <= 0 || more > maxHeaderBlock {
		r.fail()
		return 0
	}
	r.rest = r.rest[n:]
	return int(prefix) + int(more)
}

func (r *blockReader) text() string {
	coded := len(r.rest) > 0 && r.rest[0] >= huffmanCoded
	n := r.integer(huffmanCoded - 1)
	if n > len(r.rest) {
		r.fail()
		return ""
	}
	p := r.rest[:n]
	if r.rest = r.rest[n:]; !coded {
		return stream.Lend(p)
	}
	text, ok := unhuffman(r.head, p)
	if !ok {
		r.fail()
	}
	return text
}
