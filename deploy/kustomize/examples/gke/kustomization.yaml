# One hostname. GKE's Ingress cannot match a header, so it sends everything to
# the web port as HTTP/2, and the sidecar splits it. Only the WebSocket of
# Argo CD's terminal needs HTTP/1.1.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

namespace: splitproxy-example

resources:
  - ../argocd
  - service.yaml # step 2
  - ingress.yaml # step 2

components:
  - ../../components/sidecar
  - ../../components/argocd

patches:
  - path: pod.yaml
    target: {kind: Deployment, annotationSelector: splitproxy/argocd}
