# Lets a kustomization's images, namePrefix and nameSuffix reach the policy.
images:
  - {kind: ConfigMap, path: data/splitproxy-image}
nameReference:
  - kind: ConfigMap
    fieldSpecs:
      - {kind: MutatingAdmissionPolicyBinding, path: spec/paramRef/name}
  - kind: MutatingAdmissionPolicy
    fieldSpecs:
      - {kind: MutatingAdmissionPolicyBinding, path: spec/policyName}
