package deploy

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/splitproxy/splitproxy/internal/testkit"
)

const (
	insecureChart = `configs.params.server\.insecure=true`
	awsChart      = "server.ingress.enabled=true,server.ingress.controller=aws"
	otherPort     = "server.containerPorts.server=9000"
)

var ourValues = []string{"--values=helm/argo-cd-values.yaml", "--set=splitproxy.image=registry.invalid/splitproxy"}

// chartVariants are ways to run the chart, each as an argument of --set.
var chartVariants = map[string]string{
	"defaults":     "",
	"insecure":     insecureChart,
	"nameOverride": "nameOverride=gitops,server.metrics.enabled=true",
	"aws":          awsChart + "," + insecureChart,
	"gke":          "server.ingress.enabled=true,server.ingress.controller=gke," + insecureChart,
	"other port":   otherPort,
}

// tryChart renders the chart as the release argocd.
func tryChart(t *testing.T, set string, args ...string) (string, error) {
	t.Helper()
	helm := testkit.Program(t, "helm", "kubernetes-helm from conda-forge")
	dir := cmp.Or(os.Getenv("ARGOCD_CHART"), "testdata/chart")
	cmd := exec.Command(helm, append([]string{"template", "argocd", dir, "--namespace=argocd", "--set=crds.install=false"}, args...)...)
	if set != "" {
		cmd.Args = append(cmd.Args, "--set="+set)
	}
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%w: %s", err, &stderr)
	}
	return string(out), nil
}

func chart(t *testing.T, set string, args ...string) string {
	t.Helper()
	text, err := tryChart(t, set, args...)
	testkit.Check(t, err)
	return text
}

// kustomized builds the text of some manifests with the named components.
func kustomized(t *testing.T, text string, components ...string) (manifests, error) {
	t.Helper()
	tr := newTree(t)
	writeFile(t, filepath.Join(string(tr), "install.yaml"), text)
	tr.overlay(t, "install.yaml", components, "")
	return tr.tryBuild(".")
}

func TestTheChartIsInstalledInPlace(t *testing.T) {
	for name, set := range chartVariants {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			bare := chart(t, set)
			byKustomize, err := kustomized(t, bare, "sidecar", "argocd-in-place")
			testkit.Check(t, err)
			checkInPlace(t, parse(t, bare), byKustomize)
			checkInPlace(t, parse(t, bare), parse(t, chart(t, set, ourValues...)))
		})
	}
}

func TestHelmValuesAddWhatKustomizeInjects(t *testing.T) {
	byHelm, byKustomize := parse(t, chart(t, "", ourValues...)), with(t, argoCD, "sidecar", "argocd-in-place")
	equal(t, "sidecar", byHelm.exact(t, "initContainers")["splitproxy"], byKustomize.exact(t, "initContainers")["splitproxy"])
	for _, mount := range byKustomize.pods(t)["argocd-server"].sidecar(t).VolumeMounts {
		equal(t, mount.Name, byHelm.exact(t, "volumes")[mount.Name], byKustomize.exact(t, "volumes")[mount.Name])
	}
	equal(t, "server's hooks",
		byHelm.pods(t)["argocd-server"].Spec.Containers[0].Lifecycle, byKustomize.pods(t)["argocd-server"].Spec.Containers[0].Lifecycle)
}

func TestHelmValuesRefuseWhatWouldBreakThePod(t *testing.T) {
	for set, reason := range map[string]string{
		"splitproxy.image=":                                  "set splitproxy.image",
		"server.extraArgs={--rootpath=/cd}":                  "must be --port=8081",
		"server.extraArgs={--port=8081,--port,9000}":         "must be --port=8081",
		"server.extraArgs={--port=8081,--insecure}":          "set server.insecure",
		"server.extraArgs={--tlsminversion,1.3,--port=8081}": "server.tls.minversion",
		"server.env[0].name=ARGOCD_SERVER_INSECURE":          "cannot follow ARGOCD_SERVER_INSECURE",
		"server.containerPorts.metrics=8081":                 "change server.containerPorts.metrics",
		"server.volumes[0].name=mine":                        "must keep splitproxy-server-tls",
	} {
		_, err := tryChart(t, set, ourValues...)
		wantError(t, err, reason)
	}
	checkPods(t, parse(t, chart(t, "server.extraArgs={--port=8081,--rootpath=/cd}", ourValues...)))
}

func TestInPlaceMovesTheProbesThatTheChartHas(t *testing.T) {
	m, err := kustomized(t, chart(t, "server.livenessProbe.enabled=false,server.startupProbe.enabled=true"), "sidecar", "argocd-in-place")
	testkit.Check(t, err)
	server := m.pods(t)["argocd-server"].Spec.Containers[0]
	equal(t, "liveness", server.LivenessProbe, probe{})
	equal(t, "startup port", server.StartupProbe.HTTPGet.Port.Number, 8081)
}

func TestTheTwoStepsReachEveryServiceOfTheChart(t *testing.T) {
	text := chart(t, awsChart+",nameOverride=gitops,server.metrics.enabled=true")
	for component, httpTarget := range map[string]int{"argocd-service": mainPort, "argocd-web-port": webPort} {
		m, err := kustomized(t, text, "sidecar", "argocd-tls", component)
		testkit.Check(t, err)
		checkPods(t, m)
		want := objects[service](t, parse(t, text), "Service")
		for name, targets := range map[string][]int{"server": {httpTarget, mainPort}, "server-grpc": {mainPort, mainPort}} {
			for i, target := range targets {
				want["argocd-gitops-"+name].Spec.Ports[i].TargetPort.Number = target
			}
		}
		equal(t, component, objects[service](t, m, "Service"), want)
	}
}

func TestArgoCDTLSKeepsABackendOfYourOwn(t *testing.T) {
	m, err := kustomized(t, chart(t, otherPort+",server.podAnnotations.splitproxy/backend=https://127.0.0.1:9000"), "sidecar", "argocd-tls")
	testkit.Check(t, err)
	checkPods(t, m)
	equal(t, "backend", m.pods(t)["argocd-server"].setting(t, "SPLITPROXY_BACKEND"), "https://127.0.0.1:9000")
}

func TestComponentsRefuseAChartThatTheyWouldMissOrBreak(t *testing.T) {
	const ownBackend = "server.podAnnotations.splitproxy/backend=127.0.0.1:8080"
	for _, c := range []struct{ set, component, reason string }{
		{"server.name=api", "argocd", "no Argo CD server"},
		{"server.name=api", "argocd-in-place", "no Argo CD server"},
		{"nameOverride=gitops", "argocd-service", "before this component"},
		{otherPort, "argocd", "first port is not 8080"},
		{otherPort, "argocd-tls", "first port is not 8080"},
		{ownBackend, "argocd-tls", "must begin with https:"},
		{ownBackend, "argocd-in-place", "drop the annotation"},
		{"server.containerPorts.server=8081", "argocd-in-place", "change containerPorts.server"},
	} {
		_, err := kustomized(t, chart(t, c.set), "sidecar", c.component)
		wantError(t, err, c.reason)
	}
}

func TestExamplesTakeTheChartOrSayWhyNot(t *testing.T) {
	tr := newTree(t)
	install := filepath.Join(string(tr), unmodifiedArgoCD)
	writeFile(t, install, chart(t, ""))
	for example, delay := range map[string]int{"alb": 32, "gke": 60} {
		m := tr.build(t, "examples/"+example)
		checkPods(t, m)
		containers := m.pods(t)["argocd-server"].Spec.Containers
		equal(t, example+": containers", names(containers), []string{"server"})
		equal(t, example+": delay", containers[0].Lifecycle.PreStop.Sleep.Seconds, delay)
	}
	for set, reason := range map[string]string{"nameOverride=gitops": "need the name", "nameOverride=argo": "need the label"} {
		writeFile(t, install, chart(t, set))
		_, err := tr.tryBuild("examples/gke")
		wantError(t, err, reason)
	}
}
