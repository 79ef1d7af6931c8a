package deploy

import (
	"encoding/json"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"sigs.k8s.io/kustomize/api/krusty"
	"sigs.k8s.io/kustomize/api/provider"
	"sigs.k8s.io/kustomize/api/resmap"
	"sigs.k8s.io/kustomize/kyaml/filesys"

	"github.com/splitproxy/splitproxy/internal/testkit"
)

const (
	argoCD = "examples/argocd"
	apps   = "testdata/apps.yaml"
	// Without the server.insecure that argoCD adds.
	unmodifiedArgoCD = argoCD + "/stand-in.yaml"
)

var (
	forms = []string{"sidecar", "sidecar-classic"}
	// operatorExamples hold no pod. operator_test.go checks the ones they lead to.
	operatorExamples = []string{"argocd-operator", "awx"}
)

// tree is a scratch copy of deploy/kustomize and testdata.
type tree string

func newTree(t *testing.T) tree {
	t.Helper()
	dir := t.TempDir()
	testkit.Check(t, os.CopyFS(dir, os.DirFS("kustomize")))
	testkit.Check(t, os.CopyFS(filepath.Join(dir, "testdata"), os.DirFS("testdata")))
	if path := os.Getenv("ARGOCD_MANIFESTS"); path != "" {
		manifests, err := os.ReadFile(path)
		testkit.Check(t, err)
		writeFile(t, filepath.Join(dir, unmodifiedArgoCD), string(manifests))
	}
	return tree(dir)
}

// overlay writes a kustomization at the tree's root, as a user would.
func (tr tree) overlay(t *testing.T, resource string, components []string, extra string) {
	t.Helper()
	text := "resources: [" + resource + "]\n"
	if len(components) > 0 {
		text += "components: [components/" + strings.Join(components, ", components/") + "]\n"
	}
	writeFile(t, filepath.Join(string(tr), "kustomization.yaml"), text+extra)
}

func (tr tree) tryBuild(dir string) (manifests, error) {
	options := krusty.MakeDefaultOptions()
	options.Reorder = krusty.ReorderOptionLegacy // as on the command line
	built, err := krusty.MakeKustomizer(options).Run(filesys.MakeFsOnDisk(), filepath.Join(string(tr), dir))
	return manifests{built}, err
}

func (tr tree) build(t *testing.T, dir string) manifests {
	t.Helper()
	m, err := tr.tryBuild(dir)
	testkit.Check(t, err)
	return m
}

// with builds a resource with the named components.
func with(t *testing.T, resource string, components ...string) manifests {
	t.Helper()
	tr := newTree(t)
	tr.overlay(t, resource, components, "")
	return tr.build(t, ".")
}

// recipes use every component in each form that it applies to.
var recipes = []struct {
	resource   string
	components []string
}{
	{apps, []string{"sidecar"}},
	{apps, []string{"sidecar-classic"}},
	{apps, []string{"sidecar", "prestop-exec", "certificate", "pod-monitor", "alerts"}},
	{apps, []string{"sidecar-classic", "certificate", "pod-monitor"}},
	{argoCD, []string{"sidecar", "argocd", "argocd-service"}},
	{argoCD, []string{"sidecar-classic", "argocd", "argocd-web-port"}},
	{unmodifiedArgoCD, []string{"sidecar", "argocd-tls", "prestop-exec", "argocd-web-port"}},
	{unmodifiedArgoCD, []string{"sidecar-classic", "argocd-tls", "certificate", "argocd-service"}},
	{argoCD, []string{"sidecar-classic", "argocd-in-place", "pod-monitor"}},
	{unmodifiedArgoCD, []string{"sidecar", "argocd-in-place", "prestop-exec"}},
	{apps, []string{"sidecar", "admission-policy"}},
	{apps, []string{"sidecar", "admission-policy-v1"}},
}

func subdirectories(t *testing.T, dir string) []string {
	t.Helper()
	entries, err := os.ReadDir(dir)
	testkit.Check(t, err)
	var names []string
	for _, e := range entries {
		if e.IsDir() {
			names = append(names, e.Name())
		}
	}
	return names
}

func eachExample(t *testing.T, test func(*testing.T, manifests)) {
	t.Helper()
	tr := newTree(t)
	for _, name := range subdirectories(t, "kustomize/examples") {
		if dir := "examples/" + name; dir != argoCD {
			t.Run(name, func(t *testing.T) { test(t, tr.build(t, dir)) })
		}
	}
}

// eachBuild runs a test on every example and every recipe.
func eachBuild(t *testing.T, test func(*testing.T, manifests)) {
	t.Helper()
	eachExample(t, test)
	for _, r := range recipes {
		t.Run(strings.Join(r.components, "+"), func(t *testing.T) { test(t, with(t, r.resource, r.components...)) })
	}
}

// manifests is the output of a build.
type manifests struct{ resmap.ResMap }

func parse(t *testing.T, text string) manifests {
	t.Helper()
	parsed, err := resmap.NewFactory(provider.NewDefaultDepProvider().GetResourceFactory()).NewResMapFromBytes([]byte(text))
	testkit.Check(t, err)
	return manifests{parsed}
}

func (m manifests) yaml(t *testing.T) string {
	t.Helper()
	text, err := m.AsYaml()
	testkit.Check(t, err)
	return string(text)
}

// objects decodes every object of a kind, by name.
func objects[T any](t *testing.T, m manifests, kind string) map[string]T {
	t.Helper()
	found := map[string]T{}
	for _, r := range m.Resources() {
		if r.GetKind() != kind {
			continue
		}
		text, err := r.MarshalJSON()
		testkit.Check(t, err)
		var object T
		testkit.Check(t, json.Unmarshal(text, &object))
		found[r.GetName()] = object
	}
	return found
}

func (m manifests) pods(t *testing.T) map[string]pod {
	t.Helper()
	pods := map[string]pod{}
	for _, kind := range []string{"Deployment", "StatefulSet"} {
		for name, w := range objects[workload](t, m, kind) {
			pods[name] = w.Spec.Template
		}
	}
	return pods
}

// injected returns the pods that have a sidecar. There must be some.
func (m manifests) injected(t *testing.T) map[string]pod {
	t.Helper()
	pods := m.pods(t)
	for name, p := range pods {
		if p.Metadata.Labels["splitproxy/injected"] != "true" {
			delete(pods, name)
		}
	}
	if len(pods) == 0 {
		t.Fatal("no pod has the sidecar")
	}
	return pods
}

// environment returns the sidecar's variables as the kubelet would resolve them.
func (m manifests) environment(t *testing.T, p pod) map[string]string {
	t.Helper()
	env, configMaps := map[string]string{}, objects[configMap](t, m, "ConfigMap")
	for _, e := range p.sidecar(t).Env {
		if ref := e.ValueFrom.ConfigMapKeyRef; ref.Name == "" {
			env[e.Name] = p.setting(t, e.Name)
		} else if value, ok := configMaps[ref.Name].Data[ref.Key]; ok {
			env[e.Name] = value
		}
	}
	return env
}

// exact returns the elements of a list in the pod of argocd-server, by name and
// with every field.
func (m manifests) exact(t *testing.T, list string) map[string]string {
	t.Helper()
	type deployment struct {
		Spec struct {
			Template struct{ Spec map[string]json.RawMessage }
		}
	}
	return byName(t, objects[deployment](t, m, "Deployment")["argocd-server"].Spec.Template.Spec[list])
}

func byName(t *testing.T, list json.RawMessage) map[string]string {
	t.Helper()
	var elements []json.RawMessage
	testkit.Check(t, json.Unmarshal(list, &elements))
	named := map[string]string{}
	for _, element := range elements {
		var meta metadata
		testkit.Check(t, json.Unmarshal(element, &meta))
		named[meta.Name] = string(element)
	}
	return named
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("want an error that says %q, got %v", text, err)
	}
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s:\n got %+v\nwant %+v", what, got, want)
	}
}

func writeFile(t *testing.T, path, text string) {
	t.Helper()
	testkit.Check(t, os.WriteFile(path, []byte(text), 0o600))
}
