package front

import (
	"testing"

	"github.com/splitproxy/splitproxy/proxy/internal/panics"
)

// Each act meets a nil where a port or a client should be.
func TestAPanicUnderALockFreesIt(t *testing.T) {
	for name, act := range map[string]func(*Front){
		"refusing":              func(f *Front) { f.setRefusing(true) },
		"forgetting a port":     func(f *Front) { f.forget(nil) },
		"adding a client":       func(f *Front) { f.clients.add(nil) },
		"identifying one":       func(f *Front) { f.clients.identify(nil) },
		"moving one":            func(f *Front) { f.clients.change(nil, spare, regular) },
		"removing one":          func(f *Front) { f.clients.remove(nil) },
		"finding a stalled one": func(f *Front) { f.stalled.next(&f.clients) },
	} {
		f := New(Config{MaxConnections: 2})
		f.ports = append(f.ports, nil)
		f.clients.lines[regular].PushBack((*client)(nil))
		if crash := panics.Guard(func() { act(f) }); crash == nil {
			t.Errorf("%s did not panic", name)
		}
		if !f.mu.TryLock() || !f.clients.mu.TryLock() || !f.stalled.mu.TryLock() {
			t.Errorf("%s left a lock held", name)
		}
	}
}
