package deploy

import (
	"slices"
	"strings"
	"testing"
)

// checkInPlace compares an install in place with the manifests that it began from.
func checkInPlace(t *testing.T, before, after manifests) {
	t.Helper()
	checkPods(t, after)
	for _, kind := range []string{"Service", "Ingress", "NetworkPolicy"} {
		equal(t, kind, objects[exactSpec](t, after, kind), objects[exactSpec](t, before, kind))
	}
	for name, p := range after.injected(t) {
		was := before.pods(t)[name].Spec.Containers[0]
		server, port := p.container(t, was.Name), was.Ports[0].ContainerPort
		equal(t, "container on the server's port", p.listener(t, port).Name, "splitproxy")
		equal(t, "server's declared ports", server.Ports, was.Ports)
		equal(t, "server's readiness probe", server.ReadinessProbe, was.ReadinessProbe)
	}
}

func TestInPlaceChangesOnlyThePod(t *testing.T) {
	for _, form := range forms {
		checkInPlace(t, with(t, unmodifiedArgoCD), with(t, unmodifiedArgoCD, form, "argocd-in-place"))
	}
	tr := newTree(t)
	checkInPlace(t, tr.build(t, "examples/in-place/server"), tr.build(t, "examples/in-place"))
}

func TestInPlaceRefusesWhatWouldBreakIt(t *testing.T) {
	for components, reason := range map[string]string{
		"argocd-in-place":                         "list sidecar or sidecar-classic before",
		"sidecar argocd argocd-in-place":          "the whole install",
		"sidecar argocd-in-place argocd-tls":      "the whole install",
		"sidecar argocd-in-place argocd-service":  "no second step",
		"sidecar argocd-in-place argocd-web-port": "no second step",
		"sidecar argocd-in-place certificate":     "argocd-server-tls",
	} {
		tr := newTree(t)
		tr.overlay(t, unmodifiedArgoCD, strings.Fields(components), "")
		_, err := tr.tryBuild(".")
		wantError(t, err, reason)
	}

	stock := with(t, unmodifiedArgoCD).yaml(t)
	for _, c := range []struct{ text, reason string }{
		{with(t, apps).yaml(t), "no Argo CD server"},
		{strings.ReplaceAll(stock, "containerPort: 8080", "containerPort: 9000"), "needs 8080"},
		{strings.ReplaceAll(stock, "      containers:\n", "      containers:\n      - name: first\n"), "the first container"},
	} {
		_, err := kustomized(t, c.text, "sidecar", "argocd-in-place")
		wantError(t, err, c.reason)
	}
}

func TestOneBuildMayHoldTwoArgoCDs(t *testing.T) {
	var both []string
	for _, team := range []string{"red", "blue"} {
		tr := newTree(t)
		tr.overlay(t, argoCD, nil, "namePrefix: "+team+"-\nnamespace: "+team)
		both = append(both, tr.build(t, ".").yaml(t))
	}
	m, err := kustomized(t, strings.Join(both, "---\n"), "sidecar", "argocd-in-place")
	if err != nil || len(m.injected(t)) != 2 {
		t.Errorf("want two pods with a sidecar, got error %v", err)
	}
}

type fate string

const (
	served      fate = "served by the sidecar"
	bare        fate = "served by the server alone"
	neverReady  fate = "never ready, so its rollout stalls"
	readyButOff fate = "ready, but serving nothing"
)

// fateOf says what becomes of a pod of argocd-server, whose Service leads to 8080.
func fateOf(t *testing.T, p pod) fate {
	t.Helper()
	server, onPort := p.container(t, "argocd-server"), names(p.listeners(t, 8080))
	answers := func(probe probe) bool { return len(p.listeners(t, probe.HTTPGet.Port.among(server))) == 1 }
	hasSidecar := slices.Contains(names(p.all()), "splitproxy")
	switch {
	case !answers(server.ReadinessProbe), hasSidecar && len(p.listeners(t, 8081)) == 0: // the sidecar's /readyz
		return neverReady
	case len(onPort) != 1 || !answers(server.LivenessProbe):
		return readyButOff
	case hasSidecar:
		return served
	}
	return bare
}

func TestApplyingTheStockManifestsAgainIsNoOutage(t *testing.T) {
	t.Parallel()
	const (
		clientSide = "apply"
		serverSide = "apply --server-side"
		// As Argo CD itself, or another GitOps controller, would.
		otherManager = "apply --server-side --force-conflicts --field-manager=other"
	)
	api := startAPIServer(t)
	server := func(components ...string) string {
		for _, r := range with(t, unmodifiedArgoCD, components...).Resources() {
			if r.GetKind() == "Deployment" && r.GetName() == "argocd-server" {
				return r.MustYaml()
			}
		}
		t.Fatal("no argocd-server")
		return ""
	}
	run := func(command, deployment string) fate {
		live := output(t, api.kubectl(deployment, append(strings.Fields(command), "-f", "-", "-o", "yaml")...))
		return fateOf(t, parse(t, live).pods(t)["argocd-server"])
	}
	stock := server()
	for _, form := range forms {
		ours := server(form, "argocd-in-place")
		for _, c := range []struct {
			first, install, again string
			want                  fate
		}{
			{clientSide, clientSide, clientSide, bare},
			{clientSide, clientSide, serverSide, bare},
			{clientSide, serverSide, clientSide, bare},
			{serverSide, serverSide, serverSide, bare},
			{serverSide, serverSide, clientSide, neverReady},
			{serverSide, serverSide, otherManager, neverReady},
		} {
			what := strings.Join([]string{form, c.first, c.install, c.again}, ", ")
			equal(t, what+": at first", run(c.first, stock), bare)
			equal(t, what+": installed", run(c.install, ours), served)
			equal(t, what, run(c.again, stock), c.want)
			equal(t, what+": mended", run(serverSide+" --force-conflicts", ours), served)
			output(t, api.kubectl("", "delete", "deployment", "argocd-server", "--wait=false"))
		}
	}
}
