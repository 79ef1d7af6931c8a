package deploy

import (
	"crypto/tls"
	"io/fs"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/splitproxy/splitproxy/internal/testkit"
)

// These tests run the binary with the variables and volumes that argocd-in-place
// gives it, and try its port as Argo CD's clients and the kubelet do.

func TestInPlaceThePortBehavesAsArgoCDsDid(t *testing.T) {
	t.Parallel()
	binary := buildBinary(t)

	t.Run("server.insecure", func(t *testing.T) {
		p := runInPlace(t, binary, false, `server.insecure: "True", server.tls.minversion: "1.3"`)
		p.putSecret(t, "argocd-server-tls", testkit.NewCA(t))
		if _, err := p.handshake(&tls.Config{InsecureSkipVerify: true}); err == nil {
			t.Error("the port takes TLS, which breaks argocd login --plaintext")
		}
		equal(t, "plaintext call", p.call(t, nil), codes.OK)
		equal(t, "readiness probe", probeAsKubelet(t, p.addr), []string{"http 200 OK"})
	})

	t.Run("with TLS", func(t *testing.T) {
		p := runInPlace(t, binary, true, "")
		equal(t, "call before any certificate exists", p.call(t, &tls.Config{InsecureSkipVerify: true}), codes.OK)
		equal(t, "plaintext call", p.call(t, nil), codes.PermissionDenied)
		equal(t, "readiness probe", probeAsKubelet(t, p.addr), []string{"http 307 Temporary Redirect", "https 200 OK"})

		for _, secret := range []string{"argocd-secret", "argocd-server-tls"} {
			ca := testkit.NewCA(t)
			p.putSecret(t, secret, ca)
			testkit.Eventually(t, "the certificate in "+secret, func() bool {
				_, err := p.handshake(&tls.Config{RootCAs: ca.Pool})
				return err == nil
			})
			equal(t, "verified call", p.call(t, &tls.Config{RootCAs: ca.Pool}), codes.OK)
		}
	})

	t.Run("server.tls.minversion", func(t *testing.T) {
		p := runInPlace(t, binary, true, `server.insecure: "false", server.tls.minversion: "1.3"`)
		for version, admitted := range map[uint16]bool{tls.VersionTLS12: false, tls.VersionTLS13: true} {
			_, err := p.handshake(&tls.Config{InsecureSkipVerify: true, MaxVersion: version})
			equal(t, tls.VersionName(version), err == nil, admitted)
		}
	})

	t.Run("server.tls.ciphers", func(t *testing.T) {
		const only = "TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384"
		p := runInPlace(t, binary, true, "server.tls.ciphers: "+only)
		state, err := p.handshake(&tls.Config{InsecureSkipVerify: true, MaxVersion: tls.VersionTLS12})
		testkit.Check(t, err)
		equal(t, "cipher", tls.CipherSuiteName(state.CipherSuite), only)
	})
}

func TestInPlaceMountsOnlyThePairAndStartsWithoutIt(t *testing.T) {
	p := with(t, unmodifiedArgoCD, "sidecar", "argocd-in-place").pods(t)["argocd-server"]
	var secrets []string
	for _, v := range mounted(p) {
		secrets = append(secrets, v.Secret.SecretName)
		equal(t, v.Name+" is optional", v.Secret.Optional, true)
		equal(t, v.Name+"'s keys", v.Secret.Items, []struct{ Key, Path string }{{"tls.crt", "tls.crt"}, {"tls.key", "tls.key"}})
	}
	slices.Sort(secrets)
	equal(t, "Secrets", secrets, []string{"argocd-secret", "argocd-server-tls"})
}

// mounted returns the sidecar's volumes by their paths.
func mounted(p pod) map[string]volume {
	volumes := map[string]volume{}
	for _, c := range p.all() {
		for _, mount := range c.VolumeMounts {
			if c.Name == "splitproxy" {
				volumes[mount.MountPath] = p.Spec.Volumes[slices.IndexFunc(p.Spec.Volumes, func(v volume) bool { return v.Name == mount.Name })]
			}
		}
	}
	return volumes
}

func buildBinary(t *testing.T) string {
	t.Helper()
	// Listing the sources keeps go test from reusing a result after they change.
	for _, dir := range []string{"../cmd", "../internal", "../pool", "../proxy"} {
		testkit.Check(t, filepath.WalkDir(dir, func(_ string, _ fs.DirEntry, err error) error { return err }))
	}
	binary := filepath.Join(t.TempDir(), "splitproxy")
	output(t, exec.Command("go", "-C", "..", "build", "-buildvcs=false", "-o", binary, "./cmd/splitproxy"))
	return binary
}

// runningPod is a server and its sidecar, moved to free ports and a scratch root.
type runningPod struct {
	pod
	addr, root string
}

// runInPlace starts a pod, with params in argocd-cmd-params-cm, and waits until it is ready.
func runInPlace(t *testing.T, binary string, serverTLS bool, params string) runningPod {
	t.Helper()
	var options testkit.BackendOptions
	if serverTLS {
		options.TLS = &tls.Config{Certificates: []tls.Certificate{testkit.NewCA(t).Issue(t, "argocd-server")}}
	}
	server := testkit.StartBackend(t, options)
	server.HandleWeb("/healthz", func(http.ResponseWriter, *http.Request) {})

	tr := newTree(t)
	tr.overlay(t, unmodifiedArgoCD, []string{"sidecar", "argocd-in-place"},
		"patches: [{patch: '{apiVersion: v1, kind: ConfigMap, metadata: {name: argocd-cmd-params-cm}, data: {"+params+"}}'}]")
	m, ports := tr.build(t, "."), freePorts(t, 2)
	p := runningPod{m.pods(t)["argocd-server"], "127.0.0.1:" + ports[0], t.TempDir()}
	admin := "127.0.0.1:" + ports[1]

	moves := []string{"127.0.0.1:8081", server.Addr, ":8080", p.addr}
	for path := range mounted(p.pod) {
		testkit.Check(t, os.MkdirAll(p.root+path, 0o700))
		moves = append(moves, path, p.root+path)
	}
	cmd := exec.Command(binary)
	cmd.Env = []string{"SPLITPROXY_WEB_LISTEN=127.0.0.1:0", "SPLITPROXY_ADMIN_LISTEN=" + admin}
	for name, value := range m.environment(t, p.pod) {
		cmd.Env = append(cmd.Env, name+"="+strings.NewReplacer(moves...).Replace(value))
	}
	daemon(t, cmd)
	waitFor200(t, admin+p.sidecar(t).ReadinessProbe.HTTPGet.Path)
	return p
}

// putSecret fills the volume of a Secret with a certificate from ca.
func (p runningPod) putSecret(t *testing.T, name string, ca *testkit.CA) {
	for path, v := range mounted(p.pod) {
		if v.Secret.SecretName == name {
			testkit.WritePair(t, p.root+path, ca.Issue(t))
		}
	}
}

func (p runningPod) handshake(config *tls.Config) (tls.ConnectionState, error) {
	conn, err := tls.Dial("tcp", p.addr, config)
	if err != nil {
		return tls.ConnectionState{}, err
	}
	defer func() { _ = conn.Close() }()
	return conn.ConnectionState(), nil
}

func (p runningPod) call(t *testing.T, config *tls.Config) codes.Code {
	return status.Code(testkit.DialGRPC(t, p.addr, config).Invoke(testkit.Context(t), testkit.EchoMethod, []byte("hi"), new([]byte)))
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
