# One hostname, in one HTTPRoute: some controllers refuse an HTTPRoute and a
# GRPCRoute that share a hostname, and GKE's has no GRPCRoute. NGINX Gateway
# Fabric and Kong need ../gateway-api-grpcroute.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

namespace: splitproxy-example

resources:
  - ../argocd
  - grpc-service.yaml # step 2
  - gateway.yaml # step 2

components:
  - ../../components/sidecar
  - ../../components/argocd
  - ../../components/argocd-web-port # step 2
