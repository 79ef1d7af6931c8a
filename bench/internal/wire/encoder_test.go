package wire

import (
	"slices"
	"strconv"
	"testing"

	"golang.org/x/net/http2/hpack"
)

func TestEncoderSurvivesEviction(t *testing.T) {
	for _, limit := range []int{defaultSize, 150, 0} {
		e := encoder{limit: defaultSize}
		e.shrink(limit)
		decoder := hpack.NewDecoder(defaultSize, nil)
		want := []hpack.HeaderField{{Name: ":method", Value: "POST"}, {Name: ":path", Value: "/a"}, {Name: "te", Value: "trailers"}, {Name: "grpc-timeout"}}
		fields := make(Fields, len(want))
		for i, field := range want {
			fields[i] = NewField(field.Name, field.Value)
		}
		for call := range 500 {
			want[3].Value = strconv.Itoa(call)
			fields[3] = NewField(want[3].Name, want[3].Value)
			block := e.encode(fields)
			if got, err := decoder.DecodeFull(block); err != nil || !slices.Equal(got, want) {
				t.Fatalf("table of %d, call %d: got %v, %v", limit, call, got, err)
			}
			if limit == defaultSize && call == 1 && len(block) != 6 {
				t.Errorf("the second block is %x, want three indexes and one short value", block)
			}
		}
	}
}
