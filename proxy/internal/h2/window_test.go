package h2

import (
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/splitproxy/splitproxy/proxy/internal/budget"
)

// The peer's view is kept apart from the window's own, and built only from what
// the peer has sent and been told.
func TestWindowAgreesWithItsPeer(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		allowance := rapid.IntRange(0, 2*maxStreamWindow).Draw(t, "allowance")
		growth := budget.NewSlots(allowance)
		w := newStreamWindow()
		peerMaySend, held, now := initialWindow, 0, time.Second
		t.Repeat(map[string]func(*rapid.T){
			"send": func(t *rapid.T) {
				n := rapid.IntRange(0, peerMaySend+10).Draw(t, "n")
				if allowed := n <= peerMaySend; w.take(n) != allowed {
					t.Fatalf("take(%d) = %v with %d allowed", n, !allowed, peerMaySend)
				} else if allowed {
					peerMaySend, held = peerMaySend-n, held+n
				}
			},
			"release": func(t *rapid.T) {
				n := held - rapid.IntRange(0, held).Draw(t, "kept")
				held -= n
				if w.release(n); w.due() {
					w.resize(growth, rapid.SampledFrom([]int32{initialWindow, loneStreamWindow, maxStreamWindow}).Draw(t, "limit"), now)
					peerMaySend += int(w.settle())
				}
			},
			"wait": func(t *rapid.T) { now += time.Duration(rapid.Int64Range(0, int64(time.Second)).Draw(t, "time")) },
			"": func(t *rapid.T) {
				if bound := min(maxStreamWindow, initialWindow+allowance); peerMaySend+held > bound {
					t.Fatalf("the peer can make us hold %d bytes, over %d", peerMaySend+held, bound)
				}
				if held == 0 && peerMaySend == 0 {
					t.Fatal("we hold nothing, and yet the peer cannot send")
				}
			},
		})
		w.close(growth)
		if !growth.Take(allowance) || growth.Take(1) {
			t.Fatal("the window did not return exactly what it borrowed")
		}
	})
}

func TestOnlyFastStreamsGrow(t *testing.T) {
	sizeAfter := func(gap time.Duration) int32 {
		w, growth := newStreamWindow(), budget.NewSlots(maxWindow)
		for i := range 10 {
			n := int(w.available)
			w.take(n)
			w.release(n)
			w.resize(growth, maxStreamWindow, time.Duration(i+1)*gap)
			w.settle()
		}
		return w.size
	}
	if got := sizeAfter(time.Millisecond); got != maxStreamWindow {
		t.Errorf("a fast stream's window is %d, want %d", got, maxStreamWindow)
	}
	if got := sizeAfter(time.Minute); got > growthFactor*initialWindow {
		t.Errorf("a slow stream's window kept growing, to %d", got)
	}
}

func TestWindowLimitFollowsThePath(t *testing.T) {
	const now = time.Minute
	for _, tt := range []struct {
		roundTrip, sinceSmall time.Duration
		want                  int32
	}{
		{20 * time.Microsecond, time.Second, loneStreamWindow},
		{20 * time.Microsecond, time.Millisecond, initialWindow},
		{500 * time.Microsecond, time.Millisecond, 500_000},
		{time.Hour, time.Millisecond, maxStreamWindow},
	} {
		p := path{roundTrip: tt.roundTrip}
		p.carriedSmall(now - tt.sinceSmall)
		if got := p.windowLimit(now); got != tt.want {
			t.Errorf("%+v: the limit is %d", tt, got)
		}
	}
}

func TestWindowShrinksToALowerLimit(t *testing.T) {
	w, growth := newStreamWindow(), budget.NewSlots(maxWindow)
	for _, limit := range []int32{maxStreamWindow, initialWindow} {
		for range 3 {
			n := int(w.available)
			w.take(n)
			w.release(n)
			w.resize(growth, limit, time.Second)
			w.settle()
		}
		if w.available != limit {
			t.Errorf("the peer may send %d bytes, want %d", w.available, limit)
		}
	}
}
