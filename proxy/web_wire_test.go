package proxy_test

import (
	"io"
	"net/http"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/splitproxy/splitproxy/internal/testkit"
)

const switchToTCP = "HTTP/1.1 101 UPGRADED\r\nConnection: Upgrade\r\nUpgrade: tcp\r\n\r\n"

func tunnelCarriesEarlyBytesAndHalfClose(t *testing.T, top topology) {
	r, backend := top.startWire(t)
	target := backend.script(func(w wire, _ testkit.HTTP1) {
		input, _ := io.ReadAll(w.send(switchToTCP))
		_ = w.send(strings.ToUpper(string(input))).Close()
	})
	for _, port := range []string{r.main, r.web} {
		w := r.wire(port).send(rawGet(target, "Connection: keep-alive, Upgrade", "Upgrade: tcp") + "early ")
		wantMessage(t, w.next(t), switchToTCP)
		w.send("late").closeWrite()
		wantNext(t, w, "EARLY LATE")
		w.wantEnd(t)
	}
}

func trustingOthers(r *rig) {
	r.config.TrustedProxies = []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")}
}

func untrustedClaimsAreDroppedInAnySpelling(t *testing.T, top topology) {
	r, _ := top.startWire(t, trustingOthers)
	got := r.wire(r.web).send(rawGet("/", "X-FORWARDED-FOR: 203.0.113.7", "x-Real-IP: 203.0.113.7", "X_Forwarded_For: 203.0.113.7",
		"FORWARDED: for=203.0.113.7", "Connection: X-Forwarded-For, X-Forwarded-Proto, X-Real-IP")).next(t)
	seen := mirrored(t, got)
	wantEqual(t, "a claim arrived", strings.Contains(got.Body, "203.0.113.7"), false)
	// What Connection names is the client's own field, never the one that we add.
	wantList(t, "X-Forwarded-For", seen.Values("X-Forwarded-For"), "127.0.0.1")
	wantEqual(t, "X-Forwarded-Proto lines", len(seen.Values("X-Forwarded-Proto")), 1)
}

func silenceAfterFINFreesTheSlot(t *testing.T, top topology) {
	r, backend := top.startWire(t, func(r *rig) { r.config.HeaderTimeout = 2 * time.Second })
	begun := make(chan bool, 1)
	w := r.wire(r.web).send(rawGet(backend.script(func(wire, testkit.HTTP1) {
		begun <- true
		<-t.Context().Done()
	})))
	testkit.Receive(t, "the request", begun)
	w.closeWrite()
	r.waitMetric(0, "open_streams")
	if got, err := testkit.ReadHead(w.reader); err == nil && got.Status() < http.StatusBadRequest {
		t.Errorf("got %q, which the backend never said", got.Start)
	}
}
