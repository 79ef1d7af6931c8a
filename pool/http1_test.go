package pool

import (
	"context"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"
)

type plainConn struct {
	hungUp atomic.Bool
	closes atomic.Int32
	inUse  bool
	put    time.Time
}

func (c *plainConn) Quiet() bool  { return !c.hungUp.Load() }
func (c *plainConn) Close() error { c.closes.Add(1); return nil }

func TestHTTP1LendsOnlyLiveIdleConnections(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			var all []*plainConn
			p := NewHTTP1(func(context.Context) (*plainConn, error) {
				all = append(all, new(plainConn))
				return all[len(all)-1], nil
			})
			defer p.Close()
			usable := func(c *plainConn) bool { return !c.inUse && c.Quiet() && c.closes.Load() == 0 }
			pick := func(t *rapid.T) *plainConn {
				if len(all) == 0 {
					t.Skip()
				}
				return all[rapid.IntRange(0, len(all)-1).Draw(t, "conn")]
			}
			t.Repeat(map[string]func(*rapid.T){
				"get": func(t *rapid.T) {
					couldReuse := slices.ContainsFunc(all, usable)
					c, reused, err := p.Get(context.Background())
					if err != nil || !usable(c) || reused != couldReuse {
						t.Fatalf("got usable=%v reused=%v err=%v; one was there to reuse: %v", usable(c), reused, err, couldReuse)
					}
					c.inUse = true
				},
				"return": func(t *rapid.T) {
					c := pick(t)
					if !c.inUse {
						t.Skip()
					}
					if c.inUse, c.put = false, time.Now(); rapid.Bool().Draw(t, "reusable") {
						p.Put(c)
					} else {
						p.Discard(c)
					}
				},
				"hang up": func(t *rapid.T) { pick(t).hungUp.Store(true) },
				"wait":    func(t *rapid.T) { time.Sleep(time.Duration(rapid.IntRange(1, 40).Draw(t, "seconds")) * time.Second) },
				"": func(t *rapid.T) {
					synctest.Wait()
					open := 0
					for _, c := range all {
						closes := int(c.closes.Load())
						overdue := !c.inUse && time.Since(c.put) > idleTimeout+sweepPeriod
						if open += 1 - closes; closes > 1 || c.inUse && closes > 0 || overdue && closes == 0 {
							t.Fatalf("closed %d times; in use: %v; overdue: %v", closes, c.inUse, overdue)
						}
					}
					if p.Len() != open {
						t.Fatalf("Len is %d, want %d", p.Len(), open)
					}
				},
			})
		})
	})
}
