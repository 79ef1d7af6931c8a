apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

patches:
  - target: {annotationSelector: splitproxy/argocd, labelSelector: splitproxy/injected}
    patch: |-
      - op: test
        path: "/argocd-in-place is the whole install: drop argocd, argocd-tls and the label splitproxy/inject"
        value: true
