# Use in place of argocd when Argo CD keeps its own TLS. Its certificate is not
# verified: it is self-signed, is not mounted in the pod, and is met only over
# the pod's loopback.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

components:
  - ../argocd

patches:
  - target:
      kind: Deployment
      labelSelector: app.kubernetes.io/name=argocd-server
    patch: |-
      - op: add
        path: /spec/template/metadata/annotations/splitproxy~1backend
        value: https://127.0.0.1:8080
  - target:
      kind: Deployment
      labelSelector: app.kubernetes.io/name=argocd-server
      annotationSelector: splitproxy/form=native
    patch: |-
      apiVersion: apps/v1
      kind: Deployment
      metadata: {name: any}
      spec:
        template:
          spec:
            initContainers:
              - name: splitproxy
                env:
                  - {name: SPLITPROXY_BACKEND_SKIP_VERIFY, value: "true"}
  - target:
      kind: Deployment
      labelSelector: app.kubernetes.io/name=argocd-server
      annotationSelector: splitproxy/form=classic
    patch: |-
      apiVersion: apps/v1
      kind: Deployment
      metadata: {name: any}
      spec:
        template:
          spec:
            containers:
              - name: splitproxy
                env:
                  - {name: SPLITPROXY_BACKEND_SKIP_VERIFY, value: "true"}
