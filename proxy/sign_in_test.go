package proxy_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/splitproxy/splitproxy/internal/testkit"
)

// rememberByConnection serves /whoami as IIS does with NTLM: credentials name the
// user of that connection from then on.
func (r *rig) rememberByConnection() {
	var mu sync.Mutex
	users := map[string]string{}
	r.backend.HandleWeb("/whoami", func(w http.ResponseWriter, r *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		for _, credentials := range r.Header.Values("Authorization") {
			if scheme, user, _ := strings.Cut(credentials, " "); strings.EqualFold(scheme, "NTLM") || strings.EqualFold(scheme, "Negotiate") {
				users[r.RemoteAddr] = user
			}
		}
		if users[r.RemoteAddr] == "" {
			w.WriteHeader(http.StatusUnauthorized)
		}
		_, _ = io.WriteString(w, users[r.RemoteAddr])
	})
}

// wantStrangers checks that new clients, by every way in, are nobody.
func (r *rig) wantStrangers(t *testing.T) {
	t.Helper()
	for _, client := range []webClient{r.webClient(t, r.main, nil), r.webClient(t, r.web, nil), r.webClient(t, r.main, onlyHTTP2())} {
		got := client.do("GET", "/whoami", "")
		wantEqual(t, "a stranger's reply over "+got.Proto, fmt.Sprint(got.StatusCode, " ", got.body), "401 ")
		client.CloseIdleConnections()
	}
}

func TestSignedInBackendConnectionServesNoOtherClient(t *testing.T) {
	over(t, []topology{frameMode, clientTLS, backendTLS, chained}, func(t *testing.T, top topology) {
		for name, headers := range map[string][]string{
			"NTLM":        {"Authorization", "NTLM first"},
			"Negotiate":   {"Authorization", "Negotiate first"},
			"lower case":  {"Authorization", "ntlm first"},
			"second line": {"Authorization", "Bearer token", "Authorization", "NEGOTIATE first"},
		} {
			t.Run(name, func(t *testing.T) {
				r := top.start(t)
				r.rememberByConnection()
				r.eachWebClient(func(t *testing.T, client webClient) {
					wantEqual(t, "user", client.do("GET", "/whoami", "", headers...).body, "first")
					r.wantStrangers(t)
					client.CloseIdleConnections()
					r.waitMetric(0, "open_connections")
					r.wantStrangers(t)
				})
			})
		}
	})
}

// These schemes take several requests to sign in, all on one connection, and
// the requests after them carry no credentials.
func TestSignedInClientKeepsItsBackendConnection(t *testing.T) {
	over(t, []topology{frameMode, clientTLS, backendTLS}, func(t *testing.T, top topology) {
		r := top.start(t)
		r.rememberByConnection()
		first, second := r.dial(r.web), r.dial(r.web)
		wantEqual(t, "user", exchange(t, first, rawGet("/whoami", "Authorization: NTLM first")).body, "first")
		wantEqual(t, "user", exchange(t, second, rawGet("/whoami", "Authorization: Negotiate second")).body, "second")
		for range 3 {
			wantEqual(t, "user", exchange(t, first, rawGet("/whoami")).body, "first")
			wantEqual(t, "user", exchange(t, second, rawGet("/whoami")).body, "second")
			r.wantStrangers(t)
		}
	})
}

func TestSignedInBackendConnectionEndsWithItsClient(t *testing.T) {
	t.Parallel()
	r := frameMode.start(t)
	r.rememberByConnection()
	r.eachWebClient(func(t *testing.T, client webClient) {
		wantEqual(t, "user", client.do("GET", "/whoami", "", "Authorization", "NTLM first").body, "first")
		client.CloseIdleConnections()
		r.waitMetric(0, "pool_connections", "pool=http1")
	})
	wantEqual(t, "backend connections", r.backend.Counts().Connections, 3)
}

func TestOtherCredentialsShareBackendConnections(t *testing.T) {
	t.Parallel()
	r := frameMode.start(t)
	const clients = 20
	for i := range clients {
		conn := r.dial(r.web)
		exchange(t, conn, rawGet("/", []string{"Authorization: Bearer NTLM", "Authorization: Basic dTpw"}[i%2]))
		testkit.Check(t, conn.Close())
		r.waitMetric(0, "open_streams")
	}
	wantAtMost(t, "backend connections", r.backend.Counts().Connections, clients/4)
}
