package proxy_test

import (
	"testing"

	"github.com/splitproxy/splitproxy/internal/testkit"
)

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
