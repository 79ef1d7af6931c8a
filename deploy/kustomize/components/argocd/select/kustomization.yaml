apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

patches:
  # Fails, with the path as its message.
  - target:
      kind: Deployment
      labelSelector: app.kubernetes.io/name=argocd-server
      annotationSelector: "!splitproxy/form"
    patch: |-
      - {op: test, path: "/list sidecar or sidecar-classic before the argocd components", value: true}
  - target:
      kind: Deployment
      labelSelector: app.kubernetes.io/name=argocd-server
    patch: |-
      - {op: add, path: /metadata/labels/splitproxy~1inject, value: "true"}
