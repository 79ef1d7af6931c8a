# Labels a Deployment that you do not write. This is a directory of its own
# because a kustomization applies its components before its patches.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - stand-in.yaml

patches:
  - patch: |-
      apiVersion: apps/v1
      kind: Deployment
      metadata:
        name: app
        labels:
          splitproxy/inject: "true"
