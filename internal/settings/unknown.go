package settings

import (
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

// What Kubernetes injects for a Service whose name begins with "splitproxy". A
// name that ends in _PORT is its own only if the value is a URL, so that a
// hopeful SPLITPROXY_BACKEND_PORT=9000 is still caught.
var injected = regexp.MustCompile(`^\w*(_SERVICE_HOST|_SERVICE_PORT(_\w+)?|_PORT_\d+_(TCP|UDP|SCTP)(_\w+)?)=|^\w*_PORT=(tcp|udp|sctp)://`)

// Stray is a variable that looks like a setting and is none.
type Stray struct{ Name, Nearest string }

// Strays lists the strays in an environment in the form of os.Environ.
func Strays(environ []string) []Stray {
	var names []string
	for field := range reflect.TypeFor[Settings]().Fields() {
		names = append(names, nameOf(field))
	}
	var strays []Stray
	for _, entry := range environ {
		name, _, _ := strings.Cut(entry, "=")
		upper := strings.ToUpper(name)
		if !strings.HasPrefix(upper, prefix) || slices.Contains(names, name) || injected.MatchString(entry) {
			continue
		}
		strays = append(strays, Stray{name, nearest(upper, names)})
	}
	return strays
}

// nearest prefers a name that holds all that was typed, as GRPC_MODE holds MODE.
func nearest(typed string, names []string) string {
	holders := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !strings.Contains(name, typed[len(prefix):]) })
	if len(holders) > 0 {
		names = holders
	}
	return slices.MinFunc(names, func(a, b string) int {
		return levenshtein.ComputeDistance(typed, a) - levenshtein.ComputeDistance(typed, b)
	})
}
