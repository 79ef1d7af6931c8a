package subject

import (
	"bytes"
	"embed"
	"net/netip"
	"os"
	"path/filepath"
	"text/template"
)

// Traffic tells a peer's configuration what to be best at.
type Traffic string

// The kinds of traffic. The templates use their values.
const (
	Small    Traffic = "small"    // small gRPC messages
	Web      Traffic = "web"      // small pages
	OneShot  Traffic = "one-shot" // the same, with a connection for each
	Closing  Traffic = "closing"  // the same, where it is the subject that must close each
	Transfer Traffic = "transfer" // large files
	Mixed    Traffic = "mixed"    // gRPC and web
)

func (t Traffic) IsWeb() bool { return t != Small && t != Mixed }

// IsBrief reports whether each connection carries one request.
func (t Traffic) IsBrief() bool { return t == OneShot || t == Closing }

type Work struct {
	Traffic Traffic
	// TLS is on both hops.
	TLS bool
	// RSA makes the certificate's key RSA-2048, and not ECDSA P-256.
	RSA bool
}

type Route struct {
	// OnePool takes both protocols to the main port. Otherwise each has its own pool and port.
	OnePool bool
	// NoResumption makes every handshake a full one.
	NoResumption bool
}

//go:embed config
var configFiles embed.FS

var configs = template.Must(template.ParseFS(configFiles, "config/*"))

type site struct {
	// Main and Web are where to listen. Only nginx and splitproxy use Web.
	Main, Web netip.AddrPort
	// Backend is where to forward. Only the ingress uses WebBackend.
	Backend, WebBackend netip.AddrPort
	Work
	Route
	Certificate string // the file that also holds its key
	admin       netip.AddrPort
	User        int
	Files       int // the limit on open files
}

// For returns the value that is best for one kind of traffic, or that for the rest.
func (s site) For(traffic Traffic, best, otherwise string) string {
	if s.Traffic == traffic {
		return best
	}
	return otherwise
}

// S turns http and grpc into the schemes that the work needs.
func (s site) S() string {
	if s.TLS {
		return "s"
	}
	return ""
}

func (s site) write(dir, name string) error {
	var text bytes.Buffer
	if err := configs.ExecuteTemplate(&text, name, s); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, name), text.Bytes(), 0o600)
}
