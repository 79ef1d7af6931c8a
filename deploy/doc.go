// Package deploy tests the manifests, the Helm values, the image, the compose
// stack and the releases. It is a module of its own to keep kustomize out of the
// product's dependencies.
//
// Three variables widen the tests:
//
//	ARGOCD_MANIFESTS  Argo CD's install.yaml, to use in place of the stand-in
//	ARGOCD_CHART      the argo-cd chart's directory, to use in place of testdata/chart
//	EXTRA_CRDS        a directory of CRDs, to validate more kinds against
package deploy
