package settings

import (
	"crypto/tls"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/splitproxy/splitproxy/internal/testkit"
)

const (
	aes128 = "TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256"
	aes256 = "TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384"
)

func TestTLSValuesAsPeopleTypeThem(t *testing.T) {
	got, err := read("TLS_MIN_VERSION= TLSv1.3\r\n", "TLS_CERT_DIRS= /My Certs ,/b,\r\n/c\r\n",
		"TLS_CIPHERS="+strings.ToLower(aes256)+" : "+aes128+",\r\nTLS_AES_128_GCM_SHA256:")
	testkit.Check(t, err)
	config := got.ProxyConfig()
	ciphers := []uint16{tls.TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384, tls.TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256, tls.TLS_AES_128_GCM_SHA256}
	if config.TLSMinVersion != tls.VersionTLS13 || !slices.Equal(config.TLSCiphers, ciphers) || !slices.Equal(got.TLSCertDirs, Dirs{"/My Certs", "/b", "/c"}) {
		t.Errorf("got version %v, ciphers %v and directories %q", got.TLSMinVersion, got.TLSCiphers, got.TLSCertDirs)
	}
	got, err = read("TLS_ACCEPT=", "TLS_MIN_VERSION= ", "TLS_CIPHERS=", "TLS_CERT_DIRS=", "SERVER_INSECURE=")
	if err != nil || !reflect.DeepEqual(got, Defaults()) {
		t.Errorf("blank values are not the defaults: %v", err)
	}
}

func TestBadTLSSettingsAreRefusedByName(t *testing.T) {
	cert, key := testkit.WritePair(t, t.TempDir(), testkit.NewCA(t).Issue(t))
	const off, https = "TLS_ACCEPT=false", "BACKEND=https://server.test"
	for _, c := range []struct {
		environ []string // the first is to blame
		reason  string
	}{
		{[]string{"TLS_MIN_VERSION=1.1"}, "1.2 or 1.3"},
		{[]string{"TLS_CIPHERS=" + aes128 + ":ECDHE-RSA-AES128-GCM-SHA256"}, `"ECDHE-RSA-AES128-GCM-SHA256"`},
		{[]string{"TLS_CIPHERS=TLS_RSA_WITH_RC4_128_SHA"}, "insecure"},
		{[]string{"TLS_CIPHERS=:"}, "names such as"},
		{[]string{"TLS_CERT_DIRS=,"}, "directories"},
		{[]string{"TLS_CERT_DIRS=" + cert}, "not a file"},
		{[]string{"TLS_CERT_DIRS=/a", "TLS_CERT_FILE=" + cert, "TLS_KEY_FILE=" + key}, "TLS_CERT_FILE"},
		{[]string{"TLS_CLIENT_CA_FILE=" + key}, "holds none"},
		{[]string{"TLS_CLIENT_CA_FILE=/no/such/file"}, "no such file"},
		{[]string{"TLS_REDIRECT=true", "TLS_REQUIRED=true"}, "TLS_REQUIRED"},
		{[]string{"TLS_REQUIRED=true", off}, off},
		{[]string{"TLS_REDIRECT=true", off}, off},
		{[]string{"TLS_CLIENT_CA_FILE=" + cert, off}, off},
		{[]string{"TLS_CERT_FILE=" + cert, "TLS_KEY_FILE=" + key, off}, off},
		{[]string{"TLS_CERT_DIRS=/a", off}, off},
		{[]string{"TLS_MIN_VERSION=1.3", off}, off},
		{[]string{"TLS_CIPHERS=" + aes128, off}, off},
		{[]string{"BACKEND_CERT_FILE=" + cert, "BACKEND_KEY_FILE=" + key}, "https://"},
		{[]string{"BACKEND_CERT_FILE=" + key, "BACKEND_KEY_FILE=" + cert, https}, "BACKEND_KEY_FILE"},
		{[]string{"BACKEND_KEY_FILE=", "BACKEND_CERT_FILE=" + cert, https}, "is unset"},
	} {
		blamed, _, _ := strings.Cut(c.environ[0], "=")
		_, err := read(c.environ...)
		if err == nil || !strings.HasPrefix(err.Error(), prefix+blamed+":") || !strings.Contains(err.Error(), c.reason) || strings.Contains(err.Error(), "\n") {
			t.Errorf("%v: got %v, want one line that blames %s and says %q", c.environ, err, blamed, c.reason)
		}
	}
}

func TestServerInsecureOverridesAllOfTLS(t *testing.T) {
	environ := []string{
		"SERVER_INSECURE=True", "BACKEND=HTTPS://127.0.0.1:8081", "GRPC_BACKEND=https://server.test", "BACKEND_SKIP_VERIFY=true",
		"BACKEND_CA_FILE=/no/such/file", "TLS_ACCEPT=true", "TLS_MIN_VERSION=1.0", "TLS_CERT_DIRS=/a", "TLS_REDIRECT=true", "TLS_CLIENT_CA_FILE=/b",
	}
	got, err := read(environ...)
	want, _ := read("TLS_ACCEPT=false", "BACKEND=http://127.0.0.1:8081", "GRPC_BACKEND=http://server.test:443")
	want.ServerInsecure = true
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v and %v, want %+v", got, err, want)
	}
	if warnings := got.Warnings(environ); len(warnings) != 1 || !strings.HasPrefix(warnings[0], prefix+"TLS_CLIENT_CA_FILE") {
		t.Errorf("got the warnings %q, want one for the guard that is off", warnings)
	}
}

func TestServerInsecureIsFalseWheneverArgoCDThinksSo(t *testing.T) {
	for value, warnings := range map[string]int{"": 0, "false": 0, "FALSE ": 0, "1": 1, "yes": 1, "true\n": 1, " true": 1} {
		environ := []string{"SERVER_INSECURE=" + value}
		got, err := read(environ...)
		if err != nil || !reflect.DeepEqual(got, Defaults()) || len(got.Warnings(environ)) != warnings {
			t.Errorf("%q: got %v, error %v and warnings %q", value, got.ServerInsecure, err, got.Warnings(environ))
		}
	}
}

// Argo CD starts with both, so a sidecar that is fed from its settings must too.
func TestCiphersBesideTLS13AreOnlyWarnedOf(t *testing.T) {
	got, err := read("TLS_MIN_VERSION=1.3", "TLS_CIPHERS="+aes256)
	if warnings := got.Warnings(nil); err != nil || len(warnings) != 1 {
		t.Errorf("got error %v and warnings %q", err, warnings)
	}
}
