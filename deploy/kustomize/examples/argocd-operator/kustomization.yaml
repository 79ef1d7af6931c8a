# In place, under Argo CD's own operator, which OpenShift GitOps is. Copy the
# fields of spec.server into your ArgoCD resource.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

namespace: splitproxy-example

resources:
  - argocd.yaml
