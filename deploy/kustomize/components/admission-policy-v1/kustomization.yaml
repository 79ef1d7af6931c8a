# admission-policy for Kubernetes 1.36 and later, which serve it as v1. It also
# converts your own bindings, if their names begin with splitproxy.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

components:
  - ../admission-policy

patches:
  - target:
      kind: MutatingAdmissionPolicy|MutatingAdmissionPolicyBinding
      name: splitproxy.*
    patch: |-
      - {op: replace, path: /apiVersion, value: admissionregistration.k8s.io/v1}
