# Points the sidecar at Argo CD's TLS, unless the pod names a backend already.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

patches:
  - target: {annotationSelector: splitproxy/own-backend=null}
    patch: |-
      - op: add
        path: /spec/template/metadata/annotations/splitproxy~1backend
        value: https://127.0.0.1:8080

  # Of a target, only the name takes a pattern. So the backend stands in for the
  # name, and a workload that does not get its own name back stops the build.
  - target: {annotationSelector: "splitproxy/argocd,splitproxy/own-backend!=null"}
    patch: |-
      - {op: move, from: /metadata/name, path: /metadata/annotations/splitproxy~1name}
      - {op: copy, from: /metadata/annotations/splitproxy~1own-backend, path: /metadata/name}
  - target: {annotationSelector: splitproxy/name, name: "(?i) *https://.*"}
    patch: |-
      - {op: move, from: /metadata/annotations/splitproxy~1name, path: /metadata/name}
  - target: {annotationSelector: splitproxy/name}
    patch: |-
      - {op: test, path: "/argocd-tls keeps your splitproxy/backend, so that must begin with https:", value: true}
