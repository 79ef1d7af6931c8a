package h2

import (
	"encoding/binary"
	"strconv"
	"strings"

	"golang.org/x/net/http2/hpack"

	"github.com/splitproxy/splitproxy/proxy/internal/socket"
	"github.com/splitproxy/splitproxy/proxy/internal/stream"
)

const (
	maxIndexed       = 32
	maxIndexedLength = 96
	// A response with more fields than this gets Huffman's code, as it had from its
	// server. It may fit an ingress's buffer, 4 KiB in nginx, only so.
	maxUncoded = 2 << 10
)

// encoder writes HPACK for a hop that is short. It indexes only fields that every
// call repeats. None of those is a secret, so on a connection that clients share,
// no one's secret can shorten another's request.
// The table only ever grows, and so needs no eviction.
type encoder struct {
	table      stream.Fields // oldest first
	size, last int
	disabled   bool // the peer has less room than the default
	announce   bool
	huffman    bool // for this block
}

func worthIndexing(name string) bool {
	switch name {
	case ":authority", ":path", "content-type", "te", "user-agent", "grpc-status", "grpc-message",
		"grpc-encoding", "grpc-accept-encoding", "x-forwarded-proto":
		return true
	}
	return false
}

func (e *encoder) setTableSize(size uint32) {
	if size < headerTableSize && !e.disabled {
		*e = encoder{disabled: true, announce: true}
	}
}

// writeBlock takes trailers as a head that has only fields.
func (e *encoder) writeBlock(out *socket.Buffer, head *stream.Head) {
	size := head.Size()
	out.Grow(size)
	e.huffman = size > maxUncoded && head.Method == ""
	p := out.Bytes
	if e.announce {
		p, e.announce = append(p, tableResize), false
	}
	switch {
	case head.Method != "":
		p = e.appendPseudo(p, ":method", head.Method)
		p = e.appendPseudo(p, ":scheme", head.Scheme)
		p = e.appendPseudo(p, ":path", head.Target)
		p = e.appendPseudo(p, ":authority", head.Authority)
		p = e.appendPseudo(p, ":protocol", head.Upgrade)
	case head.Status == 200:
		p = e.appendPseudo(p, ":status", "200")
	case head.Status != 0:
		p = e.appendPseudo(p, ":status", strconv.Itoa(head.Status))
	}
	for i := range head.Fields {
		p = e.appendField(p, &head.Fields[i])
	}
	out.Bytes = p
}

func (e *encoder) appendPseudo(p []byte, name, value string) []byte {
	if value == "" {
		return p
	}
	for _, i := range [...]byte{3, 6, 7, 8} { // POST, both schemes and 200
		if f := &staticTable[i]; f.Value == value && f.Name == name {
			return append(p, indexed|i)
		}
	}
	// A query is not part of a method's name, and may hold a token.
	return e.appendField(p, &stream.Field{Name: name, Value: value, Sensitive: strings.IndexByte(value, '?') >= 0})
}

func (e *encoder) appendField(p []byte, f *stream.Field) []byte {
	kind := byte(notIndexed)
	if f.Sensitive {
		kind = neverIndexed
	} else if !e.disabled && worthIndexing(f.Name) {
		// Fields come in the same order each time, so the search goes on from the last.
		for range e.table {
			if e.last++; e.last >= len(e.table) {
				e.last = 0
			}
			if known := &e.table[e.last]; known.Value == f.Value && known.Name == f.Name {
				return append(p, indexed|byte(len(staticTable)+len(e.table)-1-e.last))
			}
		}
		if len(e.table) < maxIndexed && len(f.Value) <= maxIndexedLength && e.size+f.Size() <= headerTableSize {
			kind = addedToTable
			e.table = append(e.table, stream.Field{Name: strings.Clone(f.Name), Value: strings.Clone(f.Value)})
			e.size += f.Size()
		}
	}
	p = appendText(append(p, kind), f.Name)
	for i := range len(f.Name) {
		if c := f.Name[i]; 'A' <= c && c <= 'Z' {
			p[len(p)-len(f.Name)+i] = stream.Lower(c)
		}
	}
	if e.huffman {
		if n := int(hpack.HuffmanEncodeLength(f.Value)); n < len(f.Value) {
			return hpack.AppendHuffmanString(appendLength(p, huffmanCoded, n), f.Value)
		}
	}
	return appendText(p, f.Value)
}

func appendText(p []byte, s string) []byte { return append(appendLength(p, 0, len(s)), s...) }

func appendLength(p []byte, coding byte, n int) []byte {
	const long = huffmanCoded - 1
	if n < long {
		return append(p, coding|byte(n))
	}
	return binary.AppendUvarint(append(p, coding|long), uint64(n-long))
}
