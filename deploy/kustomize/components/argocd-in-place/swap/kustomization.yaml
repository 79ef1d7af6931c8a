apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

patches:
  - target: {annotationSelector: "splitproxy/argocd,splitproxy/first-container notin (argocd-server, server)"}
    patch: |-
      - {op: test, path: "/argocd-in-place needs the server as the first container, named argocd-server or server", value: true}
  - target: {annotationSelector: "splitproxy/argocd,splitproxy/own-backend!=null"}
    patch: |-
      - {op: test, path: "/argocd-in-place chooses the backend itself: drop the annotation splitproxy/backend", value: true}
  # Only in the chart is the first port sure to be the one that is served.
  - target: {annotationSelector: "splitproxy/first-container=argocd-server,splitproxy/port!=8080"}
    patch: |-
      - {op: test, path: "/argocd-in-place needs 8080 as the server's first port", value: true}
  - target: {annotationSelector: "splitproxy/port in (7081, 7090, 8081)"}
    patch: |-
      - {op: test, path: "/argocd-in-place needs 7081, 7090 and 8081 for itself: change containerPorts.server", value: true}

  # The server keeps its declaration of the old port, where a Service finds it by
  # name on any version of Kubernetes. It keeps its readiness probe there too: a
  # pod with only half of this change is never ready, and its rollout stalls.
  - target: {annotationSelector: splitproxy/argocd}
    patch: |-
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --port=8081}
      - {op: add, path: /metadata/annotations/splitproxy~1in-place, value: "true"}
      - {op: replace, path: /spec/template/metadata/annotations/splitproxy~1ports, value: "web=7081,admin=7090,server=8081"}
  # The probes that kill go past the sidecar, or its failure would kill the server.
  - target: {annotationSelector: "splitproxy/argocd,splitproxy/liveness!=null"}
    patch: |-
      - {op: replace, path: /spec/template/spec/containers/0/livenessProbe/httpGet/port, value: 8081}
  - target: {annotationSelector: "splitproxy/argocd,splitproxy/startup!=null"}
    patch: |-
      - {op: replace, path: /spec/template/spec/containers/0/startupProbe/httpGet/port, value: 8081}

  # The sidecar steps out to /sidecar, so that one patch serves both forms.
  - target: {annotationSelector: "splitproxy/argocd,splitproxy/form=native"}
    patch: |-
      - {op: move, from: /spec/template/spec/initContainers/-1, path: /sidecar}
  - target: {annotationSelector: "splitproxy/argocd,splitproxy/form=classic"}
    patch: |-
      - {op: move, from: /spec/template/spec/containers/-1, path: /sidecar}
  - target: {annotationSelector: splitproxy/argocd}
    path: sidecar.yaml
  - target: {annotationSelector: "splitproxy/argocd,splitproxy/port!=8080"}
    patch: |-
      - {op: test, path: /sidecar/env/0/name, value: SPLITPROXY_LISTEN}
      - {op: copy, from: /metadata/annotations/splitproxy~1port, path: /sidecar/env/0/value}
  - target: {annotationSelector: "splitproxy/argocd,splitproxy/form=native"}
    patch: |-
      - {op: move, from: /sidecar, path: /spec/template/spec/initContainers/-}
  - target: {annotationSelector: "splitproxy/argocd,splitproxy/form=classic"}
    patch: |-
      - {op: move, from: /sidecar, path: /spec/template/spec/containers/-}

  - target: {annotationSelector: splitproxy/argocd}
    path: volumes.yaml
