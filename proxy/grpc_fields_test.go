package proxy_test

import (
	"slices"
	"testing"

	"github.com/splitproxy/splitproxy/internal/testkit"
)

func wantFields(t *testing.T, what string, got, want testkit.Fields) {
	t.Helper()
	for field := range slices.Chunk(want, 2) {
		wantList(t, field[0]+" in "+what, got.Values(field[0]), field[1])
	}
}
