# The whole install for Argo CD. List it after sidecar or sidecar-classic.
#
# The sidecar takes the server's port, and the server moves to 8081. Only the pod
# changes, so old and new pods serve side by side, and any rollback is safe.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

components:
  - ../argocd/select
  - first-injection
  - ../../inject
  - ../argocd/inspect
  - swap
  - ../argocd/forget
