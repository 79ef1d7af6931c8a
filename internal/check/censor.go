package check

import (
	"fmt"
	"net/http"
	"strconv"
	"strings"
)

const (
	maxText = 160
	// A peer may quote only part of a value, such as one cookie or a token's
	// start, so any run of this many bytes from a value is hidden.
	secretRun = 5
)

// censor makes a peer's words fit to print. It holds the runs to hide, in lower case.
type censor map[string]bool

func newCensor(header http.Header) censor {
	c := censor{}
	for _, values := range header {
		for _, value := range values {
			value = lowerASCII(value)
			size := min(secretRun, len(value))
			for i := 0; size > 0 && i+size <= len(value); i++ {
				c[value[i:i+size]] = true
			}
		}
	}
	return c
}

// quote keeps a peer's words from repeating a header's value, from steering the
// terminal and from filling it.
func (c censor) quote(text string) string {
	var out strings.Builder
	lower, hiddenTo := lowerASCII(text), -1
	for i := 0; i < len(text) && out.Len() < 4*maxText; i++ {
		for end := min(i+secretRun, len(text)); end > max(i, hiddenTo); end-- {
			if c[lower[i:end]] {
				if i > hiddenTo {
					out.WriteString("***")
				}
				hiddenTo = end
			}
		}
		if i >= hiddenTo {
			out.WriteByte(text[i])
		}
	}
	return fmt.Sprintf("%.*s", maxText, strings.Map(func(r rune) rune {
		if !strconv.IsPrint(r) {
			return '?'
		}
		return r
	}, out.String()))
}

// lowerASCII keeps each byte in its place, which strings.ToLower does not.
func lowerASCII(text string) string {
	lower := []byte(text)
	for i, b := range lower {
		if 'A' <= b && b <= 'Z' {
			lower[i] += 'a' - 'A'
		}
	}
	return string(lower)
}
