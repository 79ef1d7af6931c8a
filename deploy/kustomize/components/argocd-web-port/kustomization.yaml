# Use in place of argocd-service to send the Service's http port to the web
# port, which keeps HTTP/1.1 connections alive. Behind nginx or Kong, gRPC must
# then use the https port or a Service of its own.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

components:
  - ../argocd-service

patches:
  - target:
      kind: Service
      labelSelector: app.kubernetes.io/name=argocd-server
    patch: &http-to-the-web-port |-
      - {op: replace, path: /spec/ports/0/targetPort, value: 7081}
  - target:
      kind: Service
      labelSelector: app.kubernetes.io/component=server,app.kubernetes.io/part-of=argocd
      name: .*-server
    patch: *http-to-the-web-port
