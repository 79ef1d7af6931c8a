# The injection itself, shared by components/sidecar, sidecar-classic and the
# argocd ones. List one of those, not this.
#
# Kustomize has no conditions, so selectors stand in for them. The annotation
# splitproxy/form says which form to inject. The label splitproxy/injected is
# set last, and makes a second pass over the same workload do nothing.
#
# Two more idioms recur in these components:
#   - To branch on a field, copy it to an annotation of the workload. Kustomize
#     makes it a string there, and a missing field becomes "null".
#   - To stop the build, fail a test of a path that spells out the reason.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

patches:
  - path: pod-label.yaml
    target:
      kind: Deployment|StatefulSet
      labelSelector: splitproxy/inject=true,!splitproxy/injected

  # These two take the first container to be the server, so they come before
  # the sidecar is added.
  - path: server-native.yaml
    target:
      kind: Deployment|StatefulSet
      labelSelector: splitproxy/inject=true,!splitproxy/injected
      annotationSelector: splitproxy/form=native,splitproxy/patch-server!=false
  - path: server-classic.yaml
    target:
      kind: Deployment|StatefulSet
      labelSelector: splitproxy/inject=true,!splitproxy/injected
      annotationSelector: splitproxy/form=classic,splitproxy/patch-server!=false

  - path: container.yaml
    target:
      kind: Deployment|StatefulSet
      labelSelector: splitproxy/inject=true,!splitproxy/injected

  - path: native-slot.yaml
    target:
      kind: Deployment|StatefulSet
      labelSelector: splitproxy/inject=true,!splitproxy/injected
      annotationSelector: splitproxy/form=native
  - path: native.yaml
    target:
      kind: Deployment|StatefulSet
      labelSelector: splitproxy/inject=true,!splitproxy/injected
      annotationSelector: splitproxy/form=native
  - path: classic.yaml
    target:
      kind: Deployment|StatefulSet
      labelSelector: splitproxy/inject=true,!splitproxy/injected
      annotationSelector: splitproxy/form=classic

  - target:
      kind: Deployment|StatefulSet
      labelSelector: splitproxy/inject=true,!splitproxy/injected
    patch: |-
      - {op: add, path: /metadata/labels/splitproxy~1injected, value: "true"}
