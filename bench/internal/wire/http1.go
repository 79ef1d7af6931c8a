package wire

import (
	"bytes"
	"strconv"
)

// EndOfHead ends the head of an HTTP/1.1 request or reply.
const EndOfHead = "\r\n\r\n"

// Framing gives a length of -1 for an HTTP/1.1 head that states none.
func Framing(head []byte) (length int, closing bool) {
	length = -1
	for line := range bytes.Lines(head) {
		name, value, _ := bytes.Cut(line, []byte(":"))
		value = bytes.TrimSpace(value)
		if bytes.EqualFold(name, []byte("content-length")) {
			length, _ = strconv.Atoi(string(value))
		} else if bytes.EqualFold(name, []byte("connection")) {
			closing = bytes.EqualFold(value, []byte("close"))
		}
	}
	return length, closing
}
