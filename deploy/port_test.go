package deploy

import (
	"context"
	"crypto/tls"
	"io/fs"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/splitproxy/splitproxy/deploy/internal/standin"
	"github.com/splitproxy/splitproxy/internal/testkit"
)

// These tests run the binary with the variables and volumes that the manifests
// give it, and try its port as Argo CD's clients and the kubelet do.

var unverified = &tls.Config{InsecureSkipVerify: true}

func TestInPlaceThePortBehavesAsArgoCDsDid(t *testing.T) {
	t.Parallel()
	m := with(t, unmodifiedArgoCD, "sidecar", "argocd-in-place")

	t.Run("--insecure", func(t *testing.T) {
		p := runPod(t, m, nil)
		p.putSecret(t, "argocd-server-tls", testkit.NewCA(t).Issue(t))
		if _, err := handshake(p.addr, unverified); err == nil {
			t.Error("the port takes TLS, which breaks argocd login --plaintext")
		}
		equal(t, "plaintext call", call(t, p.addr, nil), codes.OK)
		equal(t, "readiness probe", probeAsKubelet(t, p.addr), []string{"http 200 OK"})
	})

	t.Run("with TLS", func(t *testing.T) {
		p := runPod(t, m, serverTLS(t))
		equal(t, "call before any certificate exists", call(t, p.addr, unverified), codes.OK)
		equal(t, "a plaintext call is served", call(t, p.addr, nil) == codes.OK, false)
		equal(t, "readiness probe", probeAsKubelet(t, p.addr), []string{"http 307 Temporary Redirect", "https 200 OK"})

		for _, secret := range []string{"argocd-secret", "argocd-server-tls"} {
			ca := testkit.NewCA(t)
			p.putSecret(t, secret, ca.Issue(t))
			testkit.Eventually(t, "the certificate in "+secret, func() bool {
				_, err := handshake(p.addr, &tls.Config{RootCAs: ca.Pool})
				return err == nil
			})
			equal(t, "verified call", call(t, p.addr, &tls.Config{RootCAs: ca.Pool}), codes.OK)
		}
	})

	t.Run("--tlsminversion", func(t *testing.T) {
		config := serverTLS(t)
		config.MinVersion = tls.VersionTLS13
		p := runPod(t, m, config)
		for version, admitted := range map[uint16]bool{tls.VersionTLS12: false, tls.VersionTLS13: true} {
			_, err := handshake(p.addr, &tls.Config{InsecureSkipVerify: true, MaxVersion: version})
			equal(t, tls.VersionName(version), err == nil, admitted)
		}
	})

	t.Run("--tlsciphers", func(t *testing.T) {
		config := serverTLS(t)
		config.CipherSuites = []uint16{tls.TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384}
		state, err := handshake(runPod(t, m, config).addr, &tls.Config{InsecureSkipVerify: true, MaxVersion: tls.VersionTLS12})
		testkit.Check(t, err)
		equal(t, "cipher", state.CipherSuite, config.CipherSuites[0])
	})
}

func TestGKEGetsTLSFromAServerThatTakesNone(t *testing.T) {
	t.Parallel()
	p := runPod(t, newTree(t).build(t, "examples/gke"), nil)
	equal(t, "call", call(t, p.addr, unverified), codes.OK)
	equal(t, "health check", probeAsKubelet(t, p.addr), []string{"http 200 OK"})
}

func TestInPlaceMountsOnlyThePairAndStartsWithoutIt(t *testing.T) {
	volumes := with(t, unmodifiedArgoCD, "sidecar", "argocd-in-place").pods(t)["argocd-server"].mounted(t)
	delete(volumes, tokenPath)
	var secrets []string
	for _, v := range volumes {
		secrets = append(secrets, v.Secret.SecretName)
		equal(t, v.Name+" is optional", v.Secret.Optional, true)
		equal(t, v.Name+"'s keys", v.Secret.Items, []struct{ Key, Path string }{{"tls.crt", "tls.crt"}, {"tls.key", "tls.key"}})
	}
	slices.Sort(secrets)
	equal(t, "Secrets", secrets, []string{"argocd-secret", "argocd-server-tls"})
}

// binaryDir lasts for all the tests, which share one build.
var binaryDir string

func TestMain(m *testing.M) {
	var err error
	if binaryDir, err = os.MkdirTemp("", "splitproxy"); err != nil {
		panic(err)
	}
	defer func() { _ = os.RemoveAll(binaryDir) }()
	m.Run()
}

var compile = sync.OnceValues(func() ([]byte, error) {
	return exec.Command("go", "-C", "..", "build", "-buildvcs=false", "-o", binaryDir, "./cmd/splitproxy").CombinedOutput()
})

func binary(t *testing.T) string {
	t.Helper()
	// Listing the sources keeps go test from reusing a result after they change.
	for _, dir := range []string{"../cmd", "../internal", "../pool", "../proxy"} {
		testkit.Check(t, filepath.WalkDir(dir, func(_ string, _ fs.DirEntry, err error) error { return err }))
	}
	if out, err := compile(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	return filepath.Join(binaryDir, "splitproxy")
}

func serverTLS(t *testing.T) *tls.Config {
	return &tls.Config{Certificates: []tls.Certificate{testkit.NewCA(t).Issue(t, "argocd-server")}}
}

// runningPod is a server and its sidecar, moved to free ports and a scratch root.
type runningPod struct {
	pod
	addr, serverAddr, root string
}

// runPod starts the pod of argocd-server, and waits until it is ready. The server
// takes TLS if it has a config.
func runPod(t *testing.T, m manifests, config *tls.Config) runningPod {
	t.Helper()
	cmd := exec.Command(binary(t))
	listener := testkit.Listen(t, "")
	stop := standin.Start(listener, config)
	context.AfterFunc(t.Context(), func() { stop(t.Context()) })

	ports := freePorts(t, 2)
	p := runningPod{m.pods(t)["argocd-server"], "127.0.0.1:" + ports[0], listener.Addr().String(), t.TempDir()}
	admin := "127.0.0.1:" + ports[1]
	moves := []string{"127.0.0.1:8081", p.serverAddr, "8080", p.addr}
	for path := range p.mounted(t) {
		testkit.Check(t, os.MkdirAll(p.root+path, 0o700))
		moves = append(moves, path, p.root+path)
	}
	cmd.Env = []string{"SPLITPROXY_ADMIN_LISTEN=" + admin}
	for name, value := range p.environment(t) {
		cmd.Env = append(cmd.Env, name+"="+strings.NewReplacer(moves...).Replace(value))
	}
	daemon(t, cmd)
	waitFor200(t, admin+p.sidecar(t).ReadinessProbe.HTTPGet.Path)
	return p
}

// putSecret fills the volume of a Secret.
func (p runningPod) putSecret(t *testing.T, name string, pair tls.Certificate) {
	for path, v := range p.mounted(t) {
		if v.Secret.SecretName == name {
			testkit.WritePair(t, p.root+path, pair)
		}
	}
}

func handshake(addr string, config *tls.Config) (tls.ConnectionState, error) {
	conn, err := tls.Dial("tcp", addr, config)
	if err != nil {
		return tls.ConnectionState{}, err
	}
	defer func() { _ = conn.Close() }()
	return conn.ConnectionState(), nil
}

func call(t *testing.T, addr string, config *tls.Config) codes.Code {
	return status.Code(testkit.DialGRPC(t, addr, config).Invoke(testkit.Context(t), "/grpc.health.v1.Health/Check", []byte{}, new([]byte)))
}

// probeAsKubelet returns each answer on the way to /healthz. The kubelet follows a
// redirect on the same host, and verifies no certificate.
func probeAsKubelet(t *testing.T, addr string) (answers []string) {
	t.Helper()
	note := func(r *http.Response) { answers = append(answers, r.Request.URL.Scheme+" "+r.Status) }
	client := http.Client{
		Timeout:   testkit.Patience,
		Transport: &http.Transport{DisableKeepAlives: true, ForceAttemptHTTP2: true, TLSClientConfig: &tls.Config{InsecureSkipVerify: true}},
		CheckRedirect: func(next *http.Request, _ []*http.Request) error {
			equal(t, "host of the redirect", next.URL.Host, addr)
			note(next.Response)
			return nil
		},
	}
	response, err := client.Get("http://" + addr + "/healthz")
	testkit.Check(t, err)
	defer func() { _ = response.Body.Close() }()
	note(response)
	return answers
}
