package h2

import (
	"encoding/binary"
	"hash/maphash"
	"strings"
	"sync"

	"golang.org/x/net/http2/hpack"

	"github.com/splitproxy/splitproxy/proxy/internal/stream"
)

// Codes of up to lookupBits cover letters, digits and common punctuation.
const lookupBits = 11

type symbol struct{ value, bits uint8 }

// symbols gives the symbol with which each run of lookupBits begins. A longer
// code has no entry. The library supplies the codes.
var symbols = func() (table [1 << lookupBits]symbol) {
	for value := range 256 {
		eight := strings.Repeat(string([]byte{byte(value)}), 8)
		coded := hpack.AppendHuffmanString(nil, eight) // as many bytes as one code has bits
		if spare := lookupBits - len(coded); spare >= 0 {
			first := int(binary.BigEndian.Uint16(coded)) >> (16 - len(coded)) << spare
			for i := range 1 << spare {
				table[first+i] = symbol{uint8(value), uint8(len(coded))}
			}
		}
	}
	return table
}()

// appendCommon decodes a valid string of common symbols, and fails on any other.
func appendCommon(dst, coded []byte) ([]byte, bool) {
	var window uint64 // the next bits, from the top
	var have uint8
	for {
		if have <= 32 && len(coded) >= 4 {
			window |= uint64(binary.BigEndian.Uint32(coded)) << (32 - have)
			have, coded = have+32, coded[4:]
		}
		for have < lookupBits && len(coded) > 0 {
			window |= uint64(coded[0]) << (56 - have)
			have, coded = have+8, coded[1:]
		}
		s := symbols[window>>(64-lookupBits)]
		if s.bits == 0 || s.bits > have {
			padded := len(coded) == 0 && have < 8 && window == ^(^uint64(0)>>have)
			return dst, padded
		}
		dst = append(dst, s.value)
		window, have = window<<(s.bits&63), have-s.bits
	}
}

func decodeHuffman(head *stream.Head, coded []byte) (string, bool) {
	const shortestCode = 5
	if text, ok := appendCommon(head.Spare(len(coded)*8/shortestCode), coded); ok {
		return head.Own(text), true
	}
	text, err := hpack.HuffmanDecodeToString(coded)
	return text, err == nil
}

// An ingress uses no HPACK table, so it sends each user's token in full with
// every request, and to decode that costs more than all else that we do with it.
// Strings of these sizes are remembered, from their second sighting, until the
// collector finds the memos unused. Only a whole match shows, in time or otherwise.
const (
	minRemembered = 128
	maxRemembered = 4 << 10
)

type memo struct {
	hash  uint64
	coded []byte
	text  string
}

type memoTable [512]memo

var (
	memos    = sync.Pool{New: func() any { return new(memoTable) }}
	memoSeed = maphash.MakeSeed()
)

// unhuffman returns a string that lasts at least as long as head.
func unhuffman(head *stream.Head, coded []byte) (string, bool) {
	if len(coded) < minRemembered || len(coded) > maxRemembered {
		return decodeHuffman(head, coded)
	}
	table := memos.Get().(*memoTable)
	defer memos.Put(table)
	hash := maphash.Bytes(memoSeed, coded)
	// With one place each, some of even a few dozen tokens would keep evicting each other.
	m, second := &table[hash%uint64(len(table))], &table[hash>>32%uint64(len(table))]
	if second.hash == hash || m.hash != hash && m.hash != 0 {
		m = second
	}
	if m.hash == hash && string(m.coded) == string(coded) {
		return m.text, true
	}
	text, ok := decodeHuffman(head, coded)
	if m.hash != hash {
		*m = memo{hash: hash}
	} else if ok {
		m.coded, m.text = append([]byte(nil), coded...), strings.Clone(text)
	}
	return text, ok
}
