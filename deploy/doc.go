// Package deploy tests the manifests, the image, the compose stack and the
// release archives. It is a module of its own to keep kustomize out of the
// product's dependencies.
//
// Two variables widen the tests:
//
//	ARGOCD_MANIFESTS  Argo CD's install.yaml, to use in place of the stand-in
//	EXTRA_CRDS        a directory of CRDs, to validate more kinds against
package deploy
