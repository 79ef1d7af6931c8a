package deploy

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/splitproxy/splitproxy/internal/testkit"
)

// Only its CRDs are used, so it is not in go.mod.
const gatewayAPI = "sigs.k8s.io/gateway-api@v1.5.1"

const restrictedNamespace = `
apiVersion: v1
kind: Namespace
metadata:
  name: splitproxy-example
  labels:
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
---
# No controller makes this.
{apiVersion: v1, kind: ServiceAccount, metadata: {name: default}}
`

// vendorKinds are validated only if EXTRA_CRDS defines them.
var vendorKinds = []string{"ArgoCD", "AWX", "BackendConfig", "IngressRoute", "PodMonitor", "PrometheusRule", "Route"}

func TestKubectlBuildsTheSameManifests(t *testing.T) {
	kubectl := testkit.Program(t, "kubectl", "kubernetes-client from conda-forge")
	tr := newTree(t)
	for _, dir := range []string{"examples/alb", "examples/in-place", "examples/awx", "examples/gke"} {
		got := output(t, exec.Command(kubectl, "kustomize", filepath.Join(string(tr), dir)))
		equal(t, dir, got, strings.TrimSpace(tr.build(t, dir).yaml(t)))
	}
}

// These share one API server, which costs more than any of them.
func TestKubernetes(t *testing.T) {
	t.Parallel()
	api := startAPIServer(t)
	defined := api.installCRDs(t)
	// First, because it creates objects under names that the others then take.
	t.Run("accepts", func(t *testing.T) { testAccepted(t, api, defined) })
	for name, test := range map[string]func(*testing.T, apiServer){
		"admission policy":          testAdmissionPolicy,
		"applying":                  testApplying,
		"one route through Traefik": testOneRoute,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, api)
		})
	}
}

func testAccepted(t *testing.T, api apiServer, defined []string) {
	eachBuild(t, func(t *testing.T, m manifests) {
		for _, r := range m.Resources() {
			if kind := r.GetKind(); slices.Contains(vendorKinds, kind) && !slices.Contains(defined, kind) {
				t.Logf("no CRD for %s: not validated", kind)
				testkit.Check(t, m.Remove(r.CurId()))
			} else if strings.HasPrefix(kind, "MutatingAdmissionPolicy") && r.GetGvk().Version == "v1" {
				t.Logf("%s is v1 only from Kubernetes 1.36: not validated", kind)
				testkit.Check(t, m.Remove(r.CurId()))
			}
		}
		if m.Size() == 0 {
			t.Skip("nothing is left to validate")
		}
		equal(t, "objections", api.objections(m.yaml(t)), "")
	})

	for _, c := range []struct{ example, field, broken, wantError string }{
		{"kong", "allowPrivilegeEscalation: false", "allowPrivilegeEscalation: true", "PodSecurity"},
		{"kong", "startupProbe", "startProbe", "unknown field"},
		{"gateway-api", "request: 0s", "request: never", "timeouts.request"},
	} {
		t.Run("but not "+c.broken, func(t *testing.T) {
			text := newTree(t).build(t, "examples/"+c.example).yaml(t)
			if got := api.objections(strings.ReplaceAll(text, c.field, c.broken)); !strings.Contains(got, c.wantError) {
				t.Errorf("want an objection naming %s, got %q", c.wantError, got)
			}
		})
	}
}

// apiServer is a Kubernetes API with no controllers and no nodes. Its client works
// in restrictedNamespace.
type apiServer struct{ client, dir string }

func startAPIServer(t *testing.T) apiServer {
	t.Helper()
	etcd := testkit.Program(t, "etcd", "etcd from conda-forge")
	server := testkit.Program(t, "kube-apiserver", "kubernetes-server from conda-forge")
	api := apiServer{testkit.Program(t, "kubectl", "kubernetes-client from conda-forge"), t.TempDir()}

	ports, token, ca := freePorts(t, 3), rand.Text(), testkit.NewCA(t)
	store, peer := "http://127.0.0.1:"+ports[0], "http://127.0.0.1:"+ports[1]
	cert, key := testkit.WritePair(t, api.dir, ca.Issue(t))
	tokens := filepath.Join(api.dir, "tokens.csv")
	writeFile(t, tokens, token+",admin,1,system:masters\n")
	writeFile(t, api.kubeconfig(), fmt.Sprintf(`
current-context: test
contexts: [{name: test, context: {cluster: test, user: test, namespace: splitproxy-example}}]
clusters: [{name: test, cluster: {server: "https://127.0.0.1:%s", certificate-authority: %q}}]
users: [{name: test, user: {token: %q}}]
`, ports[2], ca.File(t), token))

	daemon(t, exec.Command(etcd, "--data-dir="+filepath.Join(api.dir, "etcd"), "--unsafe-no-fsync",
		"--listen-client-urls="+store, "--advertise-client-urls="+store,
		"--listen-peer-urls="+peer, "--initial-advertise-peer-urls="+peer, "--initial-cluster=default="+peer))
	daemon(t, exec.Command(server, "--etcd-servers="+store, "--token-auth-file="+tokens,
		"--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--secure-port="+ports[2],
		"--tls-cert-file="+cert, "--tls-private-key-file="+key,
		"--service-account-key-file="+cert, "--service-account-signing-key-file="+key, "--service-account-issuer=test",
		"--service-cluster-ip-range=10.0.0.0/24", "--endpoint-reconciler-type=none",
		"--feature-gates=MutatingAdmissionPolicy=true", "--runtime-config=admissionregistration.k8s.io/v1beta1=true"))
	testkit.Within(t, 6*testkit.Patience, "the API server", func() bool {
		time.Sleep(2 * time.Second) // each kubectl takes a tenth of a second from the server that is starting
		return api.kubectl("", "get", "--raw=/readyz").Run() == nil
	})
	output(t, api.kubectl(restrictedNamespace, "create", "-f", "-"))
	return api
}

func (api apiServer) kubeconfig() string { return filepath.Join(api.dir, "kubeconfig") }

func (api apiServer) kubectl(stdin string, args ...string) *exec.Cmd {
	cmd := exec.Command(api.client, append([]string{
		"--kubeconfig=" + api.kubeconfig(),
		"--cache-dir=" + filepath.Join(api.dir, "cache"),
	}, args...)...)
	cmd.Stdin = strings.NewReader(stdin)
	return cmd
}

// objections returns the errors and warnings that creating objects would draw.
// Warnings count, because that is how Pod Security judges a pod template.
func (api apiServer) objections(objects string) string {
	var stderr strings.Builder
	cmd := api.kubectl(objects, "create", "--dry-run=server", "--validate=strict", "-f", "-")
	cmd.Stderr = &stderr
	if err := cmd.Run(); err != nil {
		return fmt.Sprint(err, ": ", &stderr)
	}
	const neededByGKE = `Warning: annotation "kubernetes.io/ingress.class" is deprecated, please use 'spec.ingressClassName' instead`
	return strings.TrimSpace(strings.ReplaceAll(stderr.String(), neededByGKE, ""))
}

// installCRDs returns the kinds that it defined.
func (api apiServer) installCRDs(t *testing.T) []string {
	t.Helper()
	download := exec.Command("go", "mod", "download", "-json", gatewayAPI)
	download.Dir = api.dir // outside any module, so that no go.sum changes
	var module struct{ Dir string }
	testkit.Check(t, json.Unmarshal([]byte(output(t, download)), &module))

	args := []string{"create"}
	for _, kind := range strings.Fields("backendtlspolicies gatewayclasses gateways grpcroutes httproutes referencegrants tlsroutes") {
		args = append(args, "-f", filepath.Join(module.Dir, "config/crd/standard/gateway.networking.k8s.io_"+kind+".yaml"))
	}
	if dir := os.Getenv("EXTRA_CRDS"); dir != "" {
		args = append(args, "-f", dir)
	}
	output(t, api.kubectl("", args...))
	// kubectl wait fails at once on a CRD that has no conditions yet.
	testkit.Eventually(t, "the CRDs", func() bool {
		return api.kubectl("", "wait", "crd", "--all", "--for=condition=Established").Run() == nil
	})
	return strings.Fields(output(t, api.kubectl("", "get", "crd", "-o", "jsonpath={.items[*].spec.names.kind}")))
}
