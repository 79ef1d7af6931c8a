package settings

import (
	"crypto/tls"
	"fmt"
	"maps"
	"strings"

	"github.com/caarlos0/env/v11"

	"github.com/splitproxy/splitproxy/internal/address"
)

const serverInsecure = prefix + "SERVER_INSECURE"

// ArgoSwitch is a boolean that Argo CD reads too. We must agree with it even
// about a mistake, so only "true" is true, in any case but with no space around.
type ArgoSwitch bool

func (s *ArgoSwitch) UnmarshalText(text []byte) error {
	*s = ArgoSwitch(isArgoTrue(string(text)))
	return nil
}

func isArgoTrue(text string) bool { return strings.EqualFold(text, "true") }

// dropTLS rewrites the environment for a server that has its TLS off.
func dropTLS(values map[string]string) {
	maps.DeleteFunc(values, func(name, _ string) bool {
		return strings.HasPrefix(name, prefix+"TLS_") || strings.HasPrefix(name, prefix+"BACKEND_")
	})
	values[prefix+"TLS_ACCEPT"] = "false"
	for _, name := range []string{prefix + "BACKEND", prefix + "GRPC_BACKEND"} {
		if backend, _ := address.ParseBackend(values[name]); backend.TLS {
			values[name] = "http://" + backend.Address
		}
	}
}

// Warnings lists what Read let pass in an environment, although it does not do
// what it seems to. These values come from Argo CD, which lets them pass too.
func (s *Settings) Warnings(environ []string) []string {
	values := env.ToMap(environ)
	var warnings []string
	warn := func(applies bool, warning string) {
		if applies {
			warnings = append(warnings, warning)
		}
	}
	typed := values[serverInsecure]
	plainlyFalse := strings.TrimSpace(typed) == "" || strings.EqualFold(strings.TrimSpace(typed), "false")
	warn(!bool(s.ServerInsecure) && !plainlyFalse, fmt.Sprintf("%s: %q counts as false, as it does for Argo CD; want true or false", serverInsecure, typed))
	for _, guard := range []string{prefix + "TLS_REQUIRED", prefix + "TLS_CLIENT_CA_FILE"} {
		warn(bool(s.ServerInsecure) && strings.TrimSpace(values[guard]) != "", guard+": is ignored, because "+serverInsecure+" is true")
	}
	warn(s.TLSCiphers != nil && s.TLSMinVersion == tls.VersionTLS13, prefix+"TLS_CIPHERS: is ignored, because the ciphers of TLS 1.3 cannot be chosen")
	return warnings
}
