# One hostname. The Services give targetPort as a number, because the AWS Load
# Balancer Controller overlooks the names of a native sidecar's ports.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

namespace: splitproxy-example

resources:
  - ../argocd
  - grpc-service.yaml # step 2
  - ingress.yaml # step 2

components:
  - ../../components/sidecar
  - ../../components/argocd
  - ../../components/argocd-web-port # step 2

patches:
  - path: pod.yaml
    target: {kind: Deployment, annotationSelector: splitproxy/argocd}
