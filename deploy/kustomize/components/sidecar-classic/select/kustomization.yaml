apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

patches:
  - path: form.yaml
    target:
      kind: Deployment|StatefulSet
      labelSelector: splitproxy/inject=true,!splitproxy/injected
  # These inject nothing. They tell an argocd component, if one follows, which
  # form was chosen.
  - path: form.yaml
    target:
      kind: Deployment
      labelSelector: app.kubernetes.io/name=argocd-server,!splitproxy/injected
  - path: form.yaml
    target:
      kind: Deployment
      labelSelector: app.kubernetes.io/component=server,app.kubernetes.io/part-of=argocd,!splitproxy/injected
