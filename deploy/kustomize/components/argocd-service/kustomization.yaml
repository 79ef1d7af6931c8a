# The second step after argocd or argocd-tls: sends both ports of argocd-server's
# Service to the main port, and those of the chart's gRPC Service for AWS. Add it
# once every pod has the sidecar, and remove it first.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

components:
  - ../../inject/required

patches:
  - target: {annotationSelector: splitproxy/in-place}
    patch: |-
      - {op: test, path: "/argocd-in-place has no second step: drop argocd-service and argocd-web-port", value: true}

  - path: ports.yaml
    target:
      kind: Service
      labelSelector: app.kubernetes.io/name=argocd-server
  - path: ports.yaml
    target:
      kind: Service
      labelSelector: app.kubernetes.io/component=server,app.kubernetes.io/part-of=argocd
      # Not argocd-server-metrics, which has the same two labels.
      name: .*-server
  - path: ports.yaml
    target:
      kind: Service
      labelSelector: app.kubernetes.io/component=server-grpc,app.kubernetes.io/part-of=argocd
