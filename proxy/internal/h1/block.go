package h1

import (
	"bytes"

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
			text = stream.Lend(all[:k.line])
			*k = block{}
			return text, at - had, true, nil
		}
		k.line = at
	}
	if len(all) == stream.MaxHeadSize {
		text = stream.Lend(all[:k.line])
		*k = block{}
		return text, len(in), false, stream.LimitHeaderSize
	}
	if had == 0 {
		k.partial = bytes.Clone(all)
	}
	return "", len(in), false, nil
}

func (k *block) begun() bool { return len(k.partial) > 0 }

// abandon returns the whole lines so far, and starts afresh.
func (k *block) abandon() string {
	text := stream.Lend(k.partial[:k.line])
	*k = block{}
	return text
}
