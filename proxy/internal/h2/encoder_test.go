package h2

import (
	"slices"
	"strings"
	"testing"

	"golang.org/x/net/http2/hpack"
	"pgregory.net/rapid"

	"github.com/splitproxy/splitproxy/proxy/internal/socket"
	"github.com/splitproxy/splitproxy/proxy/internal/stream"
)

// So few fields that they repeat, and such sizes that they push each other out.
var repeatingFields = rapid.Custom(func(t *rapid.T) stream.Field {
	return stream.Field{
		Name:      rapid.SampledFrom([]string{"te", "user-agent", "x-a"}).Draw(t, "name"),
		Value:     rapid.SampledFrom([]string{"200", "a", strings.Repeat("d", 90), strings.Repeat("b", 2000), strings.Repeat("c", 5000)}).Draw(t, "value"),
		Sensitive: rapid.IntRange(0, 9).Draw(t, "sensitive") == 9,
	}
})

func TestEncodedBlocksDecodeAsTheTableChanges(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var out socket.Buffer
		defer out.Free()
		e, decoder := new(encoder), hpack.NewDecoder(headerTableSize, nil)
		for range 50 {
			if rapid.IntRange(0, 9).Draw(t, "resize") == 9 {
				size := rapid.SampledFrom([]uint32{0, 100, headerTableSize}).Draw(t, "size")
				e.setTableSize(size)
				decoder.SetMaxDynamicTableSize(size)
			}
			fields := rapid.SliceOfN(repeatingFields, 1, 4).Draw(t, "fields")
			out.Free()
			e.writeBlock(&out, &stream.Head{Fields: fields})
			got, err := decoder.DecodeFull(out.Bytes)
			if err != nil || !slices.EqualFunc(got, fields, func(got hpack.HeaderField, sent stream.Field) bool {
				return got.Name == sent.Name && got.Value == sent.Value && (got.Sensitive || !sent.Sensitive)
			}) {
				t.Fatalf("decoded %.40v, %v", got, err)
			}
		}
	})
}

// On a connection that clients share, a shorter block would confirm a guess.
func TestSecretsAreNeverShortened(t *testing.T) {
	var e encoder
	head := &stream.Head{Method: "POST", Scheme: "http", Target: "/a?token=secret"}
	for _, name := range []string{"authorization", "cookie", "token", "x-api-key"} {
		head.Add(name, "secret")
	}
	for range 3 {
		var out socket.Buffer
		if e.writeBlock(&out, head); strings.Count(string(out.Bytes), "secret") != 5 {
			t.Fatalf("a secret was compressed: %q", out.Bytes)
		}
	}
}
