# Finds Argo CD's server, annotates it with splitproxy/argocd, and labels it for
# injection. It stops the build if there is none.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

patches:
  - path: mark.yaml
    target:
      kind: Deployment
      labelSelector: app.kubernetes.io/name=argocd-server
  # The chart's nameOverride changes the label above, but not these.
  - path: mark.yaml
    target:
      kind: Deployment
      labelSelector: app.kubernetes.io/component=server,app.kubernetes.io/part-of=argocd

  - target: {annotationSelector: "splitproxy/argocd,!splitproxy/form"}
    patch: |-
      - {op: test, path: "/list sidecar or sidecar-classic before the argocd components", value: true}
  - target: {annotationSelector: splitproxy/in-place}
    patch: |-
      - {op: test, path: "/argocd-in-place is the whole install: list it once, and without argocd or argocd-tls", value: true}

  # A patch that matches nothing is silent, but found.yaml fails unless some
  # Deployment has had a certain name. So the server bears that name briefly.
  - target: {annotationSelector: splitproxy/argocd}
    patch: |-
      - {op: move, from: /metadata/name, path: /metadata/annotations/splitproxy~1name}
      - {op: add, path: /metadata/name, value: "<this build has no Argo CD server: no Deployment is labelled app.kubernetes.io/name=argocd-server>"}
  - target: {annotationSelector: splitproxy/argocd}
    patch: |-
      - {op: move, from: /metadata/annotations/splitproxy~1name, path: /metadata/name}

transformers:
  - found.yaml
