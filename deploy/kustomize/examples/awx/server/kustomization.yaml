# Labels AWX's web Deployment for components/sidecar, where no operator owns it.
# The example above does not use this: an operator would remove that sidecar.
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
          # AWX's first container is Redis, so add the preStop to awx-web yourself.
          splitproxy/patch-server: "false"
      spec:
        template:
          metadata:
            annotations:
              splitproxy/backend: 127.0.0.1:8052
