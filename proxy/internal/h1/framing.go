package h1

import (
	"bytes"
	"math"
	"strings"

	"github.com/splitproxy/splitproxy/proxy/internal/stream"
)

// block finds the end of a head or of trailers: the first empty line. A line may
// end in a bare LF (section 2.2).
type block struct {
	partial []byte // used only for a block that spans reads
	line    int    // where the last, unfinished line of partial begins
}

// take consumes n bytes of in. Once the block is whole it returns its text,
// without the empty line, and starts afresh. Past the limit it returns the lines
// that it has.
func (k *block) take(in []byte) (text string, n int, whole bool, err error) {
	had := len(k.partial)
	all := in[:min(len(in), stream.MaxHeadSize-had)]
	if had > 0 {
		k.partial = append(k.partial, all...)
		all = k.partial
	}
	for at := had; ; {
		length := bytes.IndexByte(all[at:], '\n')
		if length < 0 {
			break
		}
		at += length + 1
		if size := at - k.line; size == 1 || size == 2 && all[k.line] == '\r' {
			return k.end(all), at - had, true, nil
		}
		k.line = at
	}
	if len(all) == stream.MaxHeadSize {
		return k.end(all), len(in), false, stream.LimitHeaderSize
	}
	if had == 0 {
		k.partial = bytes.Clone(all)
	}
	return "", len(in), false, nil
}

func (k *block) begun() bool { return len(k.partial) > 0 }

func (k *block) abandon() string { return k.end(k.partial) }

// end returns the whole lines so far, and starts afresh.
func (k *block) end(all []byte) string {
	text := stream.Lend(all[:k.line])
	*k = block{}
	return text
}

// maxChunkLine bounds a chunk's size and extensions, which are read and dropped.
const maxChunkLine = 16 << 10

// body follows a body's framing, a byte at a time where it must, so that it
// never keeps any input.
type body struct {
	state     bodyState
	line      uint16 // bytes of the chunk's first line so far
	remaining int64
}

type bodyState uint8

const (
	ended bodyState = iota
	counted
	untilClose
	inTrailers

	chunkStart
	chunkSize
	chunkSpace
	chunkExtension
	chunkSizeLF
	chunkData
	chunkDataCR
	chunkDataLF
)

func newBody(chunked bool, length int64) body {
	switch {
	case chunked:
		return body{state: chunkStart}
	case length < 0:
		return body{state: untilClose}
	case length == 0:
		return body{}
	}
	return body{state: counted, remaining: length}
}

// next consumes n bytes of in, of which data is the part that belongs to the body.
func (d *body) next(in []byte) (data []byte, n int, err error) {
	for ; n < len(in) && d.state >= chunkStart && d.state != chunkData; n++ {
		if !d.frame(in[n]) {
			return nil, n, errChunk
		}
	}
	switch d.state {
	case untilClose:
		return in, len(in), nil
	case counted, chunkData:
		data = in[n:][:min(int64(len(in)-n), d.remaining)]
		d.remaining -= int64(len(data))
		switch {
		case d.remaining > 0:
		case d.state == counted:
			d.state = ended
		default:
			d.state = chunkDataCR
		}
	}
	return data, n + len(data), nil
}

// check reports a defect in the chunks that have arrived, and consumes none. A
// message that fails this is refused whole, before its head has gone anywhere.
func (d body) check(in []byte) error {
	for len(in) > 0 && d.state >= chunkStart {
		_, n, err := d.next(in)
		if err != nil {
			return err
		}
		in = in[n:]
	}
	return nil
}

// frame takes one byte of section 7.1's syntax. Its lines must end in CRLF,
// because parsers differ on what a bare LF means here.
func (d *body) frame(c byte) (ok bool) {
	if d.line++; d.line > maxChunkLine {
		return false
	}
	digit := int64(strings.IndexByte("0123456789abcdef", stream.Lower(c)))
	switch state := d.state; {
	case digit >= 0 && state <= chunkSize:
		ok = d.remaining <= math.MaxInt64>>4
		d.state, d.remaining = chunkSize, d.remaining<<4|digit
		return ok
	case state == chunkStart:
		return false
	case state == chunkSizeLF:
		if d.state = chunkData; d.remaining == 0 {
			d.state = inTrailers
		}
		return c == '\n'
	case state == chunkDataCR:
		d.state = chunkDataLF
		return c == '\r'
	case state == chunkDataLF:
		d.state, d.line = chunkStart, 0
		return c == '\n'
	case c == '\r':
		d.state = chunkSizeLF
	case state == chunkExtension:
		return c >= ' ' && c != 0x7f || c == '\t'
	case c == ';':
		d.state = chunkExtension
	default:
		d.state = chunkSpace
		return c == ' ' || c == '\t'
	}
	return true
}
