# Use in place of argocd when Argo CD keeps its own TLS. Its certificate is not
# verified: it is self-signed, is not mounted in the pod, and is met only over
# the pod's loopback.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

components:
  - ../argocd
  - ../argocd/inspect
  - backend
  - ../argocd/forget

patches:
  - target: {annotationSelector: "splitproxy/argocd,splitproxy/form=native"}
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
  - target: {annotationSelector: "splitproxy/argocd,splitproxy/form=classic"}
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
