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
	table       []entry // oldest first
	size, limit int
}

type entry struct {
	stream.Field
	plain bool // it has been checked, and needs nothing but to be passed on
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
		first := r.rest[0]
		if first >= indexed {
			if known := d.lookUp(&r, r.integer(indexed-1)); known != nil {
				known.plain = into.add(&known.Field, known.plain)
			}
			continue
		}
		f := stream.Field{Sensitive: first >= neverIndexed && first < tableResize}
		switch {
		case first >= addedToTable:
			d.literal(&r, addedToTable-1, &f)
			d.insert(&f)
		case first >= tableResize:
			return false
		default:
			d.literal(&r, neverIndexed-1, &f)
		}
		into.add(&f, false)
	}
	return !r.failed
}

// lookUp returns an entry that lasts until the next call, or nil.
func (d *decoder) lookUp(r *blockReader, index int) *entry {
	switch dynamic := index - len(staticTable); {
	case index == 0 || dynamic >= len(d.table):
		r.fail()
		return nil
	case dynamic < 0:
		r.static = entry{Field: staticTable[index]}
		return &r.static
	default:
		return &d.table[len(d.table)-1-dynamic]
	}
}

func (d *decoder) literal(r *blockReader, mask byte, f *stream.Field) {
	if index := r.integer(mask); index == 0 {
		f.Name = r.text()
	} else if known := d.lookUp(r, index); known != nil {
		f.Name = known.Name
	}
	f.Value = r.text()
}

func (d *decoder) insert(f *stream.Field) {
	if f.Size() > d.limit {
		d.table, d.size = nil, 0
		return
	}
	var both strings.Builder
	both.Grow(len(f.Name) + len(f.Value))
	both.WriteString(f.Name)
	both.WriteString(f.Value)
	d.table = append(d.table, entry{Field: stream.Field{Name: both.String()[:len(f.Name)], Value: both.String()[len(f.Name):]}})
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
	static entry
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
