package h2

import (
	"slices"
	"strings"
	"testing"

	"golang.org/x/net/http2/hpack"
	"pgregory.net/rapid"
)

// So few fields that they repeat, and such sizes that they push each other out.
var repeatingFields = rapid.Custom(func(t *rapid.T) Field {
	return Field{
		Name:      rapid.SampledFrom([]string{":status", "x-a"}).Draw(t, "name"),
		Value:     rapid.SampledFrom([]string{"200", "a", strings.Repeat("b", 2000), strings.Repeat("c", 5000)}).Draw(t, "value"),
		Sensitive: rapid.IntRange(0, 9).Draw(t, "sensitive") == 9,
	}
})

func TestEncodedBlocksDecodeAsTheTableChanges(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var out output
		defer out.reset()
		e, decoder := newEncoder(&out), hpack.NewDecoder(headerTableSize, nil)
		for range 50 {
			if rapid.IntRange(0, 9).Draw(t, "resize") == 9 {
				size := rapid.SampledFrom([]uint32{0, 100, headerTableSize}).Draw(t, "size")
				e.setTableSize(size)
				decoder.SetMaxDynamicTableSize(size)
			}
			fields := rapid.SliceOfN(repeatingFields, 1, 4).Draw(t, "fields")
			out.reset()
			_, _ = out.Write(nil)
			e.writeBlock(fields)
			got, err := decoder.DecodeFull(out.bytes)
			if err != nil || !slices.EqualFunc(got, fields, func(got, sent Field) bool {
				return got.Name == sent.Name && got.Value == sent.Value && (got.Sensitive || !sent.Sensitive)
			}) {
				t.Fatalf("decoded %.40v, %v", got, err)
			}
		}
	})
}
