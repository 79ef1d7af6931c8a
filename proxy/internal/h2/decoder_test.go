package h2

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	"golang.org/x/net/http2/hpack"
	"pgregory.net/rapid"

	"github.com/splitproxy/splitproxy/proxy/internal/stream"
)

// decodeBoth fails if our decoder and the library's differ on a block, and
// reports whether they accepted it.
func decodeBoth(t rapid.TB, ours *decoder, theirs *hpack.Decoder, encoded []byte) bool {
	want, err := theirs.DecodeFull(encoded)
	got, wanted := headerBlock{head: stream.NewHead(stream.HTTP2)}, headerBlock{head: stream.NewHead(stream.HTTP2)}
	defer got.head.Free()
	ok := ours.decode(encoded, &got)
	for _, f := range want {
		wanted.add(new(stream.Field(f)), false)
	}
	if ok && err == nil && (!slices.Equal(got.head.Fields, wanted.head.Fields) || got.size != wanted.size || got.malformed != wanted.malformed) {
		t.Fatalf("decoded %+v, want %+v", got.head.Fields, wanted.head.Fields)
	}
	// The library is lax about where the table may be resized, and how often.
	if resizes := bytes.ContainsFunc(encoded, func(r rune) bool { return r&^0x1f == tableResize }); ok != (err == nil) && !resizes {
		t.Fatalf("we accept the block: %v. The library says: %v", ok, err)
	}
	return ok && err == nil
}

func TestDecoderFollowsTheLibrarysEncoder(t *testing.T) {
	values := rapid.OneOf(rapid.StringMatching(`[!-~]{0,40}`), rapid.StringMatching(`[a-zA-Z0-9._-]{0,400}`),
		rapid.SampledFrom([]string{"Zürich", strings.Repeat("token", 300), strings.Repeat("token", 299) + "tokem"}))
	rapid.Check(t, func(t *rapid.T) {
		var encoded bytes.Buffer
		encoder, ours, theirs := hpack.NewEncoder(&encoded), &decoder{limit: headerTableSize}, hpack.NewDecoder(headerTableSize, nil)
		encoder.SetMaxDynamicTableSize(rapid.SampledFrom([]uint32{0, 200, headerTableSize}).Draw(t, "size"))
		for range 20 {
			encoded.Reset()
			for _, value := range rapid.SliceOfN(values, 1, 4).Draw(t, "values") {
				_ = encoder.WriteField(hpack.HeaderField{Name: rapid.SampledFrom([]string{"cookie", "x-a"}).Draw(t, "name"), Value: value})
			}
			if !decodeBoth(t, ours, theirs, encoded.Bytes()) {
				t.Fatal("a valid block was refused")
			}
		}
	})
}

func FuzzDecoder(f *testing.F) {
	f.Add([]byte("\x82\x86\x84\x41\x8c\xf1\xe3\xc2\xe5\xf2\x3a\x6b\xa0\xab\x90\xf4\xff"), []byte("\xbe\x58\x86\xa8\xeb\x10\x64\x9c\xbf"))
	f.Add([]byte("\x00\x01a\x81\x00"), []byte("\x10\x01a\x82\x1f\xff"))
	f.Fuzz(func(t *testing.T, first, second []byte) {
		ours, theirs := &decoder{limit: headerTableSize}, hpack.NewDecoder(headerTableSize, nil)
		if decodeBoth(t, ours, theirs, first) {
			decodeBoth(t, ours, theirs, second)
		}
	})
}

func FuzzHuffman(f *testing.F) {
	f.Add(hpack.AppendHuffmanString(nil, strings.Repeat("Bearer eyJ0.X-Z_", 20)))
	f.Add([]byte("\x1f\xff"))
	f.Add([]byte("\x18"))
	f.Fuzz(func(t *testing.T, coded []byte) {
		want, err := hpack.HuffmanDecodeToString(coded)
		for range 3 { // by the third, a long string is remembered
			head := stream.NewHead(stream.HTTP2)
			if got, ok := unhuffman(head, coded); ok != (err == nil) || ok && got != want {
				t.Fatalf("decoded %q, %v; want %q, %v", got, ok, want, err)
			}
			head.Free()
		}
	})
}
