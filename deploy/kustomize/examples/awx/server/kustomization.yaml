# Labels a Deployment that you do not write. This is a directory of its own
# because a kustomization applies its components before its patches.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  # For a real AWX, replace this with its web Deployment.
  - stand-in.yaml

patches:
  - patch: |-
      apiVersion: apps/v1
      kind: Deployment
      metadata:
        name: awx-web
        labels:
          splitproxy/inject: "true"
        annotations:
          # AWX's first container is Redis, so ../pod.yaml adds the preStop.
          splitproxy/patch-server: "false"
      spec:
        template:
          metadata:
            annotations:
              splitproxy/backend: 127.0.0.1:8052
