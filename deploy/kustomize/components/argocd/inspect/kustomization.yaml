# Copies what the argocd components branch on into annotations of the injected
# server. ../forget removes them.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

patches:
  - target: {annotationSelector: splitproxy/argocd}
    patch: |-
      - {op: copy, from: /spec/template/spec/containers/0/name, path: /metadata/annotations/splitproxy~1first-container}
      - {op: copy, from: /spec/template/spec/containers/0/livenessProbe, path: /metadata/annotations/splitproxy~1liveness}
      - {op: copy, from: /spec/template/spec/containers/0/startupProbe, path: /metadata/annotations/splitproxy~1startup}
      - {op: copy, from: /spec/template/metadata/annotations/splitproxy~1backend, path: /metadata/annotations/splitproxy~1own-backend}
      - {op: add, path: /metadata/annotations/splitproxy~1port, value: "8080"}
  # The container is argocd-server in Argo CD's manifests, and server in its chart.
  - target: {annotationSelector: "splitproxy/first-container in (argocd-server, server)"}
    patch: |-
      - {op: copy, from: /spec/template/spec/containers/0/ports/0/containerPort, path: /metadata/annotations/splitproxy~1port}
