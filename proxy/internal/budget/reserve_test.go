package budget

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

func TestReserveRefusesLatecomersAndDisplacesTheStalled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reserve := NewReserve(30)
		claims, evicted := make([]Claim, 4), make([]bool, 4)
		for i := range claims {
			claims[i].Open(reserve, OwnerFunc(func() { evicted[i] = true }))
		}
		grow := func(i, n int, want bool, wantEvicted ...bool) {
			t.Helper()
			got := claims[i].Grow(n)
			if synctest.Wait(); got != want || !slices.Equal(evicted, wantEvicted) {
				t.Fatalf("claim %d of %d bytes: granted %v, evicted %v", i, n, got, evicted)
			}
		}
		for i := range 3 {
			grow(i, 10, true, false, false, false, false)
		}
		grow(3, 10, false, false, false, false, false)
		time.Sleep(tenure)
		grow(0, 10, false, false, false, false, false)
		grow(3, 15, true, true, true, false, false)

		for i := range claims {
			claims[i].Release()
		}
		grow(0, 31, false, true, true, false, false)
		grow(0, 30, true, true, true, false, false)
	})
}
