package deploy

import (
	"strings"
	"testing"
)

func TestArgoCDGetsTheFormListedBeforeIt(t *testing.T) {
	for form, restartPolicy := range map[string]string{"sidecar": "Always", "sidecar-classic": ""} {
		for _, component := range []string{"argocd", "argocd-tls"} {
			pods := with(t, unmodifiedArgoCD, form, component).injected(t)
			equal(t, "injected pods", len(pods), 1)
			equal(t, form+": restart policy", pods["argocd-server"].sidecar(t).RestartPolicy, restartPolicy)
		}
	}
}

func TestArgoCDWithoutASidecarComponentNamesTheCure(t *testing.T) {
	for _, components := range [][]string{{"argocd"}, {"argocd-tls"}, {"argocd", "sidecar"}} {
		tr := newTree(t)
		tr.overlay(t, unmodifiedArgoCD, components, "")
		if _, err := tr.tryBuild("."); err == nil || !strings.Contains(err.Error(), "list sidecar or sidecar-classic before") {
			t.Errorf("%v: got error %v", components, err)
		}
	}
}

func TestComponentsThatNeedTheSidecarRefuseToGoFirst(t *testing.T) {
	for _, tt := range []struct {
		resource   string
		components []string
	}{
		{unmodifiedArgoCD, []string{"sidecar", "argocd-service"}},
		{unmodifiedArgoCD, []string{"sidecar", "argocd-web-port"}},
		{unmodifiedArgoCD, []string{"sidecar", "certificate", "argocd-tls"}},
		{unmodifiedArgoCD, []string{"sidecar", "prestop-exec", "argocd"}},
		{apps, []string{"certificate", "sidecar"}},
	} {
		tr := newTree(t)
		tr.overlay(t, tt.resource, tt.components, "")
		if _, err := tr.tryBuild("."); err == nil || !strings.Contains(err.Error(), "before this component") {
			t.Errorf("%v: got error %v", tt.components, err)
		}
	}
}

func TestTheFirstStepLeavesArgoCDsServicesAndSettingsAlone(t *testing.T) {
	before := with(t, unmodifiedArgoCD)
	for _, component := range []string{"argocd", "argocd-tls"} {
		after := with(t, unmodifiedArgoCD, "sidecar", component)
		equal(t, "Services", objects[service](t, after, "Service"), objects[service](t, before, "Service"))
		equal(t, "ConfigMaps", objects[configMap](t, after, "ConfigMap"), objects[configMap](t, before, "ConfigMap"))
		equal(t, "server's variables",
			after.pods(t)["argocd-server"].container(t, "argocd-server").Env,
			before.pods(t)["argocd-server"].container(t, "argocd-server").Env)
	}
}

func TestTheSecondStepMovesTwoPortsAndRestartsNoPod(t *testing.T) {
	first := with(t, argoCD, "sidecar", "argocd")
	for component, httpTarget := range map[string]int{"argocd-service": mainPort, "argocd-web-port": webPort} {
		want := objects[service](t, first, "Service")
		want["argocd-server"].Spec.Ports[0].TargetPort.Number = httpTarget
		want["argocd-server"].Spec.Ports[1].TargetPort.Number = mainPort

		second := with(t, argoCD, "sidecar", "argocd", component)
		equal(t, component+": Services", objects[service](t, second, "Service"), want)
		equal(t, component+": pods", second.pods(t), first.pods(t))
	}
}
