package relay_test

import (
	"testing"
	"time"

	"github.com/splitproxy/splitproxy/proxy/internal/budget"
	"github.com/splitproxy/splitproxy/proxy/internal/fault"
)

func TestUploadThatMovesKeepsItsSlot(t *testing.T) {
	for name, move := range map[string]func(client, backend *end){
		"bytes come":          func(client, _ *end) { client.sends("more", false) },
		"the server reads":    func(_, backend *end) { backend.takes(1) },
		"its kernel is asked": func(_, backend *end) { backend.takes(0) },
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(_ *testing.T, f *fixture) {
				client, backend := f.open(f.web, "POST /")
				f.open(f.web, "GET /")
				client.sends("first", false)
				time.Sleep(budget.Silence)
				move(client, backend)
				f.start(f.web, "GET /").wantPage("503", fault.WebRequests)
				time.Sleep(budget.Silence)
				f.open(f.web, "GET /")
			})
		})
	}
}
