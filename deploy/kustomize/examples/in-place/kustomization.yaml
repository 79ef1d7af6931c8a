# In place, for any server that can change its port. The sidecar takes 9000, the
# server moves to 9001, and the Service stays as it is.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

namespace: splitproxy-example

resources:
  - server

components:
  - ../../components/sidecar

patches:
  - path: pod.yaml
