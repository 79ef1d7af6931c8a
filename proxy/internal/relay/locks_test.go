package relay

import (
	"testing"

	"github.com/splitproxy/splitproxy/proxy/internal/panics"
)

func TestAPanicUnderTheLockOfTheSlotsFreesIt(t *testing.T) {
	broken := new(Slots) // its ring has no sentinel
	for name, act := range map[string]func(){
		"finding the longest silent": func() { broken.longestSilent() },
		"standing in line":           func() { (&exchange{lane: &Lane{Slots: broken}}).standInLine(true, 0) },
	} {
		if crash := panics.Guard(act); crash == nil || !broken.mu.TryLock() {
			t.Fatalf("%s: after %v, the lock is held", name, crash)
		}
		broken.mu.Unlock()
	}
}
