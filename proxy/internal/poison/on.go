//go:build poison

package poison

// Fill writes a byte that is valid in no header, and as a length is past every limit.
func Fill(p []byte) {
	for filled := copy(p, "\x7f"); filled < len(p); filled *= 2 {
		copy(p[filled:], p[:filled])
	}
}
