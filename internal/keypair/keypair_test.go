package keypair

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/splitproxy/splitproxy/internal/testkit"
)

func text(t *testing.T, file string) string {
	t.Helper()
	content, err := os.ReadFile(file)
	testkit.Check(t, err)
	return string(content)
}

func write(t *testing.T, file, text string) {
	t.Helper()
	testkit.Check(t, os.WriteFile(file, []byte(text), 0o600))
}

func TestNoRootOfABundleIsLostInSilence(t *testing.T) {
	file := filepath.Join(t.TempDir(), "ca.crt")
	a, b := text(t, testkit.NewCA(t).File(t)), text(t, testkit.NewCA(t).File(t))
	write(t, file, a+b)
	clean, err := LoadRoots(file)
	testkit.Check(t, err)
	for name, bundle := range map[string]string{
		"CRLF":             strings.ReplaceAll(a+b, "\n", "\r\n"),
		"CR":               strings.ReplaceAll(a+b, "\n", "\r"),
		"byte order marks": "\ufeff" + a + "\ufeff" + b,
		"indented":         a + "  " + strings.ReplaceAll(b, "\n", "\n  "),
		"with comments":    "subject=CN = a\n" + a + "\n# -----BEGIN is next\n" + strings.TrimSpace(b),
	} {
		write(t, file, bundle)
		if got, err := LoadRoots(file); err != nil || !got.Current().Equal(clean.Current()) {
			t.Errorf("%s: not read as the clean bundle: %v", name, err)
		}
	}
	for name, bundle := range map[string]string{"cut short": a + b[:len(b)/2], "run together": a + strings.TrimSpace(b) + a} {
		write(t, file, bundle)
		if _, err := LoadRoots(file); err == nil || !strings.Contains(err.Error(), file) {
			t.Errorf("%s: got %v, want an error that names the file", name, err)
		}
	}
}

func TestAKeyWithAPassphraseIsNamedAsTheCause(t *testing.T) {
	certFile, keyFile := testkit.WritePair(t, t.TempDir(), testkit.NewCA(t).Issue(t))
	write(t, keyFile, "-----BEGIN ENCRYPTED PRIVATE KEY-----\nMAA=\n-----END ENCRYPTED PRIVATE KEY-----\n")
	if _, err := Load(certFile, keyFile); err == nil || !strings.Contains(err.Error(), "passphrase") {
		t.Errorf("got %v", err)
	}
}

func TestOnlyAnOptionalPairMayGo(t *testing.T) {
	dir := t.TempDir()
	certFile, keyFile := testkit.WritePair(t, dir, testkit.NewCA(t).Issue(t))
	required, err := Load(certFile, keyFile)
	testkit.Check(t, err)
	optional, err := InDir(dir)
	testkit.Check(t, err)
	expect := func(step string, pair *Pair, wantChanged, wantBroken, wantKept bool) {
		t.Helper()
		if changed, err := pair.reload(); changed != wantChanged || (err != nil) != wantBroken || (pair.Current() != nil) != wantKept {
			t.Errorf("%s: changed %v, error %v, kept %v", step, changed, err, pair.Current() != nil)
		}
	}
	testkit.Check(t, os.Remove(keyFile))
	expect("half gone", optional, true, true, true)
	expect("half gone still", optional, false, false, true)
	write(t, certFile, "")
	expect("gone, optional", optional, true, false, false)
	expect("gone, required", required, true, true, true)
}
