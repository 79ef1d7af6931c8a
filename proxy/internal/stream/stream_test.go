package stream

import (
	"bytes"
	"reflect"
	"strings"
	"testing"

	"golang.org/x/net/http/httpguts"
)

// A borrow can cross from one byte of a word to the next, so each byte is tried
// in each place, among each kind of neighbour.
func TestValidValueAgreesWithHTTPGuts(t *testing.T) {
	for _, filler := range []byte{'\t', ' ', '!', 'a', 0x7e, 0x80, 0x9f, 0xa0, 0xff} {
		for _, size := range []int{1, 2, 7, 8, 9, 16, 17, 32, 33, 43} {
			for at := range size {
				for c := range 256 {
					value := bytes.Repeat([]byte{filler}, size)
					value[at] = byte(c)
					if got := ValidValue(Lend(value)); got != httpguts.ValidHeaderFieldValue(Lend(value)) {
						t.Fatalf("ValidValue(%q) = %t", value, got)
					}
				}
			}
		}
	}
	if !ValidValue("") {
		t.Error("an empty value is refused")
	}
}

func TestNamesFoldOnlyLetters(t *testing.T) {
	for name, want := range map[string]bool{"x-az": true, "X-AZ": true, "x\raz": false, "x-a": false, "x-azz": false, "x_az": false} {
		if got := (&Field{Name: name}).Is("x-az"); got != want {
			t.Errorf("%q is x-az: %t", name, got)
		}
	}
}

func TestCloneOwnsItsStrings(t *testing.T) {
	build := func(text func(string) string) *Head {
		return &Head{
			Method: text("GET"), Scheme: text("https"), Authority: text("app.test"), Target: text("/a"),
			Status: 101, Phrase: text("Go on"), Upgrade: text("websocket"), Length: 7, Version: HTTP11,
			Fields: Fields{{text("Cookie"), text(strings.Repeat("c", 5000)), true}, {text("Empty"), "", false}},
		}
	}
	var lent [][]byte
	original := build(func(s string) string {
		lent = append(lent, []byte(s))
		return Lend(lent[len(lent)-1])
	})
	clone, trailers := original.Clone(), original.Fields.Clone()
	for _, p := range lent {
		clear(p)
	}
	clear(original.Fields)

	want := build(strings.Clone)
	if clone.text = nil; !reflect.DeepEqual(clone, want) {
		t.Errorf("the clone became %+v", clone)
	}
	if !reflect.DeepEqual(trailers.Fields, want.Fields) {
		t.Errorf("the cloned fields became %+v", trailers.Fields)
	}
}

func TestJoinKeepsEarlierStrings(t *testing.T) {
	head := NewHead(HTTP11)
	defer head.Free()
	var joined []string
	for n := range 300 {
		joined = append(joined, head.Join("<", strings.Repeat("x", n), ">"))
	}
	for n, got := range joined {
		if got != "<"+strings.Repeat("x", n)+">" {
			t.Fatalf("string %d became %q", n, got)
		}
	}
}
