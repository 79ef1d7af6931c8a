# For a native sidecar on Kubernetes 1.29, which has no preStop sleep action.
# The server's image must have a sleep program.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

components:
  - ../../inject/required

patches:
  - target:
      kind: Deployment|StatefulSet
      labelSelector: splitproxy/injected=true
      annotationSelector: splitproxy/form=native,splitproxy/patch-server!=false
    patch: |-
      - {op: remove, path: /spec/template/spec/containers/0/lifecycle/preStop/sleep}
      - op: add
        path: /spec/template/spec/containers/0/lifecycle/preStop/exec
        value: {command: [sleep, "5"]}
