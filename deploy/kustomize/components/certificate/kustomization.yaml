# Serves the certificate in the Secret splitproxy-tls instead of a self-signed
# one: for TLS passthrough, or an ingress that verifies the pod.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

components:
  - ../../inject/required

patches:
  - target: {annotationSelector: splitproxy/in-place}
    patch: |-
      - {op: test, path: "/argocd-in-place serves the Secret argocd-server-tls: put the certificate there, and drop this component", value: true}
  - path: native.yaml
    target:
      kind: Deployment|StatefulSet
      labelSelector: splitproxy/injected=true
      annotationSelector: splitproxy/form=native
  - path: classic.yaml
    target:
      kind: Deployment|StatefulSet
      labelSelector: splitproxy/injected=true
      annotationSelector: splitproxy/form=classic
