package budget

import (
	"bytes"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/splitproxy/splitproxy/proxy/internal/panics"
)

func TestEvictsTheLongestStalledUntilItFits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := New(100)
		var evicted []string
		open := func(name string, n int) *Account {
			a := new(Account)
			a.Open(b, Queued, OwnerFunc(func() { evicted = append(evicted, name) }))
			a.Set(n)
			return a
		}
		var shared Account
		shared.Open(b, Fixed, nil)
		shared.Set(10)
		moving, growing := open("moving", 30), open("growing", 20)
		open("stuck", 30)
		moving.Set(29)
		growing.Set(25)
		open("newest", 40)
		if synctest.Wait(); b.Held() != 134 {
			t.Fatal("evicted one that had no time to stall")
		}
		time.Sleep(Stall)
		synctest.Wait()
		if want := []string{"growing", "stuck"}; !slices.Equal(evicted, want) || b.Held() != 79 {
			t.Fatalf("evicted %v and holds %d, want %v and 79", evicted, b.Held(), want)
		}
		if growing.Set(0); b.Held() != 79 {
			t.Fatalf("an evicted account was refunded twice: the budget holds %d", b.Held())
		}
	})
}

func TestEachKindOfChargeGivesWayInItsTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := New(100)
		var evicted []string
		open := func(name string, kind Kind) *Account {
			a := new(Account)
			a.Open(b, kind, OwnerFunc(func() { evicted = append(evicted, name) }))
			return a
		}
		headers, steady, stuck, spare := open("headers", Fixed), open("steady", Queued), open("stuck", Queued), open("spare", Optional)
		headers.Set(20)
		steady.Set(10)
		stuck.Set(10)
		if !spare.Take(10, 2) || open("second spare", Optional).Take(1, 2) || open("more headers", Fixed).Take(31, 2) {
			t.Fatal("optional and fixed charges must stop at half the budget")
		}
		steady.Advance(10)
		open("newest", Queued).Set(55)
		if b.Spent() {
			t.Error("charges that can be evicted refuse new work")
		}
		time.Sleep(Stall)
		synctest.Wait()
		if want := []string{"spare", "stuck"}; !slices.Equal(evicted, want) {
			t.Errorf("evicted %v, want %v", evicted, want)
		}
		if headers.Set(101); !b.Spent() {
			t.Error("fixed charges past the limit admit new work")
		}
	})
}

// mover has always made progress.
type mover struct{ evicted bool }

func (*mover) Moving() bool { return true }
func (m *mover) Evict()     { m.evicted = true }

func TestWhoMovesIsEvictedOnlyPastTheCeiling(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, owner := New(100), new(mover)
		b.Spare = func() int { return 1000 }
		var a Account
		a.Open(b, Queued, owner)
		a.Set(1150)
		time.Sleep(10 * Stall)
		if synctest.Wait(); owner.evicted || !b.Short() {
			t.Fatalf("at the ceiling: evicted %v, short %v", owner.evicted, b.Short())
		}
		a.Advance(1151)
		if synctest.Wait(); !owner.evicted {
			t.Error("the ceiling does not hold")
		}
	})
}

// leader's progress is its follower's too, as a client's stream's is its backend's.
type leader struct{ own, follower Account }

func (l *leader) Moving() bool {
	l.own.Renew()
	l.follower.Renew()
	return true
}
func (*leader) Evict() {}

func TestMoverStaysAheadOfWhatItRenews(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, l := New(100), new(leader)
		l.own.Open(b, Queued, l)
		l.follower.Open(b, Queued, OwnerFunc(func() { t.Error("the follower was evicted") }))
		l.own.Set(60)
		l.follower.Set(60)
		time.Sleep(10 * Stall)
	})
}

func TestWideBuffersLeaveRoomForWindows(t *testing.T) {
	b := New(100)
	if !b.Widen(25) || b.Widen(1) || !b.Growth.Take(25) {
		t.Errorf("%d bytes of growth are left, want none, and half of all taken by windows", b.Growth.Left())
	}
}

func TestQueueIsFirstInFirstOut(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var q Queue
		var model []byte
		t.Repeat(map[string]func(*rapid.T){
			"append": func(t *rapid.T) {
				p := bytes.Repeat(rapid.SliceOfN(rapid.Byte(), 0, 7).Draw(t, "pattern"), rapid.IntRange(0, 5000).Draw(t, "times"))
				q.Append(p)
				model = append(model, p...)
			},
			"discard": func(t *rapid.T) {
				n := len(q.Front()) - rapid.IntRange(0, len(q.Front())).Draw(t, "kept")
				q.Discard(n)
				model = model[n:]
			},
			"": func(t *rapid.T) {
				if got := bytes.Join(slices.Collect(q.All()), nil); !bytes.Equal(got, model) || q.Len() != len(model) {
					t.Fatalf("holds %d bytes, which differ from the %d expected", q.Len(), len(model))
				}
				if q.Size() < q.Len() || q.Size() > q.Len()+2<<maxChunkBits || q.Len() == 0 && q.Size() != 0 {
					t.Fatalf("%d bytes occupy %d", q.Len(), q.Size())
				}
			},
		})
	})
}

func TestAPanicUnderTheLockFreesIt(t *testing.T) {
	for name, act := range map[string]func(*Account){
		"Set":    func(a *Account) { a.Set(300) },
		"Review": func(a *Account) { a.budget.Review() },
	} {
		b, a := New(100), new(Account)
		a.Open(b, Fixed, nil)
		a.Set(200)
		b.Spare = func() int {
			if !b.mu.TryLock() {
				panic("oops")
			}
			b.mu.Unlock()
			return 0
		}
		if crash := panics.Guard(func() { act(a) }); crash == nil || !b.mu.TryLock() {
			t.Errorf("%s: after %v, the lock is held or was never taken", name, crash)
		}
	}
}
