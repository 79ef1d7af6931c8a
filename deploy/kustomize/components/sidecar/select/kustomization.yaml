apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

patches:
  - path: form.yaml
    target:
      kind: Deployment|StatefulSet
      labelSelector: splitproxy/inject=true,!splitproxy/injected
  # Injects nothing. It tells components/argocd, if that follows, which form
  # was chosen.
  - path: form.yaml
    target:
      kind: Deployment
      labelSelector: app.kubernetes.io/name=argocd-server,!splitproxy/injected
