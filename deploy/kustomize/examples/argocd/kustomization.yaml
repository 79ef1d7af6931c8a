# The Argo CD that the ingress examples build on. For a real one, replace
# stand-in.yaml with Argo CD's install.yaml, and change the example's namespace.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - stand-in.yaml

patches:
  # To keep Argo CD's TLS, drop this and use components/argocd-tls.
  - patch: |-
      apiVersion: v1
      kind: ConfigMap
      metadata:
        name: argocd-cmd-params-cm
      data:
        server.insecure: "true"
