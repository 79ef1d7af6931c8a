package h2

import (
	"testing"
	"testing/synctest"
	"time"
)

// A client that pings through a long, silent watch sends any number in the end.
func TestIdleFramesAreAFloodOnlyWithin10Seconds(t *testing.T) {
	for gap, want := range map[time.Duration]bool{9 * time.Millisecond: true, 11 * time.Millisecond: false} {
		synctest.Test(t, func(t *testing.T) {
			var f flood
			flooded := false
			for range 3000 {
				flooded = f.add() || flooded
				time.Sleep(gap)
			}
			if flooded != want {
				t.Errorf("a frame every %v is a flood: got %v, want %v", gap, flooded, want)
			}
		})
	}
}
