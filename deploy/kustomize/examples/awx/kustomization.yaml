# A server with no gRPC, on GKE: everything goes to the web port. The Service is
# a new one, because AWX's operator owns awx-service.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

namespace: splitproxy-example

resources:
  - server
  - service.yaml # step 2
  - ingress.yaml # step 2

components:
  - ../../components/sidecar

patches:
  - path: pod.yaml
