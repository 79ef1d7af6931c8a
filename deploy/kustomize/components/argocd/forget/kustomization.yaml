# Removes the annotations of ../inspect.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

patches:
  - target: {annotationSelector: splitproxy/argocd}
    patch: |-
      - {op: remove, path: /metadata/annotations/splitproxy~1first-container}
      - {op: remove, path: /metadata/annotations/splitproxy~1liveness}
      - {op: remove, path: /metadata/annotations/splitproxy~1startup}
      - {op: remove, path: /metadata/annotations/splitproxy~1own-backend}
      - {op: remove, path: /metadata/annotations/splitproxy~1port}
