# The second step: sends both of argocd-server's Service ports to the main
# port. Add it once every pod has the sidecar, and remove it first.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

components:
  - ../../inject/required

patches:
  - target:
      kind: Service
      labelSelector: app.kubernetes.io/name=argocd-server
    # Numbers, because a port's name reaches a native sidecar only from 1.33.
    patch: |-
      - {op: test, path: /spec/ports/0/name, value: http}
      - {op: test, path: /spec/ports/1/name, value: https}
      - {op: replace, path: /spec/ports/0/targetPort, value: 7080}
      - {op: replace, path: /spec/ports/1/targetPort, value: 7080}
