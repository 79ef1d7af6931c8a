apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

patches:
  - target: {annotationSelector: "splitproxy/own-backend=null,splitproxy/port!=8080"}
    patch: |-
      - op: test
        path: "/the server's first port is not 8080: list argocd-in-place, or annotate its pod template with splitproxy/backend in a base"
        value: true
