package grpcwire

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"io"
	"slices"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
)

func TestTimeout(t *testing.T) {
	for timeout, want := range map[string]bool{
		"1S": true, "1000m": true, "1001m": false, "999999u": true, "99999999H": false, "0n": true,
		"": false, "S": false, "1": false, "-1S": false, "1s": false,
	} {
		if got := Timeout(timeout) <= time.Second; got != want {
			t.Errorf("%q has passed after 1s: %v", timeout, got)
		}
	}
}

func decodeText(text []byte, size int) (decoded []byte, err error) {
	var decoder TextDecoder
	for piece := range slices.Chunk(text, size) {
		if decoded, err = decoder.Append(decoded, piece); err != nil {
			return decoded, err
		}
	}
	if !decoder.Between() {
		return decoded, io.ErrUnexpectedEOF
	}
	return decoded, nil
}

// FuzzWebDecoding treats its input twice: as a body that a peer sent, and as a
// message that must survive being sent in padded pieces.
func FuzzWebDecoding(f *testing.F) {
	f.Add([]byte("AAAAAAJoaQ==gAAAAA9ncnBjLXN0YXR1czo1DQo="), uint8(3))
	f.Add([]byte("\x80\x00\x00\x00\x0fgrpc-status: 5\n"), uint8(0))
	f.Add([]byte("\x00\xff\xff\xff\xffA=A\r\n"), uint8(200))
	f.Fuzz(func(t *testing.T, input []byte, size uint8) {
		whole, wholeErr := decodeText(input, len(input)+1)
		trickled, trickledErr := decodeText(input, 1)
		if !bytes.Equal(whole, trickled) || (wholeErr == nil) != (trickledErr == nil) {
			t.Fatalf("the size of the reads changed the result: %q, %v against %q, %v", whole, wholeErr, trickled, trickledErr)
		}
		if want, err := base64.StdEncoding.AppendDecode(nil, input); err == nil && (wholeErr != nil || !bytes.Equal(whole, want)) {
			t.Fatalf("decoded %q, %v, want %q", whole, wholeErr, want)
		}
		for _, text := range []bool{false, true} {
			if code := watch(input, text, int(size)+1); code > codes.Unauthenticated || !text && code != watch(input, text, len(input)+1) {
				t.Fatalf("status %v is undefined, or depends on the size of the writes", code)
			}
		}

		body := append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(input))), input...)
		body = append(body, TrailerMessage([]byte("a: b\r\nGrpc-Status: 5\r\n"))...)
		var text []byte
		for piece := range slices.Chunk(body, int(size)+1) {
			text = base64.StdEncoding.AppendEncode(text, piece)
		}
		if got, err := decodeText(text, 5); err != nil || !bytes.Equal(got, body) {
			t.Fatalf("round trip gave %q, %v", got, err)
		}
		var encoder TextEncoder
		var encoded []byte
		for piece := range slices.Chunk(body, int(size)+1) {
			encoded = encoder.Append(encoded, piece, false)
		}
		if got := string(encoder.Append(encoded, nil, true)); got != base64.StdEncoding.EncodeToString(body) {
			t.Fatalf("encoding in pieces gave %q", got)
		}
		if watch(body, false, int(size)+1) != codes.NotFound || watch(text, true, 7) != codes.NotFound {
			t.Fatal("the trailers were not found")
		}
	})
}

func watch(body []byte, text bool, size int) codes.Code {
	status := WebStatus{Text: text}
	for piece := range slices.Chunk(body, size) {
		status.Watch(piece)
	}
	return status.Code()
}
