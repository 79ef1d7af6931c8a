package message

import (
	"maps"
	"net/http"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/splitproxy/splitproxy/proxy/internal/fault"
)

// cors is the list of allowed origins.
type cors []string

// isPreflight goes by the header that every gRPC-Web client sends. Other
// preflights belong to the backend's own API.
func isPreflight(r *http.Request) bool {
	return r.Method == http.MethodOptions && r.Header.Get("Origin") != "" &&
		httpguts.HeaderValuesContainsToken(r.Header["Access-Control-Request-Headers"], "x-grpc-web")
}

// allow lets the calling page read a response with this header, if its origin is listed.
func (c cors) allow(header http.Header, r *http.Request) bool {
	if len(c) == 0 {
		return false
	}
	exposed := append(slices.Sorted(maps.Keys(header)), "Grpc-Status", "Grpc-Message")
	header.Add("Vary", "Origin")
	switch origin := r.Header.Get("Origin"); {
	case origin == "":
		return false
	case origin != "*" && slices.ContainsFunc(c, func(allowed string) bool { return strings.EqualFold(allowed, origin) }):
		header.Set("Access-Control-Allow-Origin", origin)
		header.Set("Access-Control-Allow-Credentials", "true")
	case slices.Contains(c, "*"):
		header.Set("Access-Control-Allow-Origin", "*")
	default:
		return false
	}
	header.Set("Access-Control-Expose-Headers", strings.Join(exposed, ", "))
	return true
}

func (c cors) answerPreflight(w http.ResponseWriter, r *http.Request) {
	header := w.Header()
	if !c.allow(header, r) {
		fault.ForeignOrigin.ServeHTTP(w, r)
		return
	}
	header.Set("Access-Control-Allow-Methods", http.MethodPost)
	header["Access-Control-Allow-Headers"] = r.Header["Access-Control-Request-Headers"]
	header.Set("Access-Control-Max-Age", "600")
	w.WriteHeader(http.StatusNoContent)
}
