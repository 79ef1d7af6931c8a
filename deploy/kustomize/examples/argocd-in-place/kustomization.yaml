# The whole install. Your Services and Ingresses stay as they are.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

namespace: splitproxy-example

resources:
  - ../argocd

components:
  - ../../components/sidecar
  - ../../components/argocd-in-place
