# Injects the sidecar into argocd-server, on ports of its own. List it after
# sidecar or sidecar-classic. The sidecar speaks plaintext to Argo CD, which must
# already run with server.insecure: "true"; otherwise use argocd-tls.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

components:
  - select
  - ../../inject
  - inspect
  - check-port
  - forget
