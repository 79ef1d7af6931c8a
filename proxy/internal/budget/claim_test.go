package budget

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

func TestAClaimIsRefusedIfLateAndDisplacesTheStalled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := New(30)
		claims, evicted := make([]Account, 4), make([]bool, 4)
		for i := range claims {
			claims[i].Open(b, Queued, OwnerFunc(func() { evicted[i] = true }))
		}
		grow := func(i, n int, want bool, wantEvicted ...bool) {
			t.Helper()
			got := claims[i].Claim(int(claims[i].charged) + n)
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
			claims[i].Set(0)
		}
		grow(0, 31, false, true, true, false, false)
		grow(0, 30, true, true, true, false, false)
	})
}
