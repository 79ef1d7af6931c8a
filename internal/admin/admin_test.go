package admin

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
)

func TestLivezFailsWithTheReason(t *testing.T) {
	var stuck error
	handler := NewServer(func() error { return stuck }, nil, prometheus.NewRegistry(), false).Handler
	want := func(status int, body string) {
		t.Helper()
		got := httptest.NewRecorder()
		handler.ServeHTTP(got, httptest.NewRequest(http.MethodGet, "/livez", nil))
		if got.Code != status || strings.TrimSpace(got.Body.String()) != body {
			t.Errorf("got %d %q, want %d %q", got.Code, got.Body, status, body)
		}
	}
	want(http.StatusOK, "ok")
	stuck = errors.New("a worker has not turned")
	want(http.StatusServiceUnavailable, stuck.Error())
}
