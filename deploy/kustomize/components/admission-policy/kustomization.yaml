# Has the API server add a native sidecar to each new pod that is labelled
# splitproxy/inject: "true". It is for workloads that an operator owns.
#
# This is the v1beta1 API of Kubernetes 1.34 and 1.35, which an administrator must
# turn on. From 1.36, list admission-policy-v1 in its place.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

resources:
  - policy.yaml
  - binding.yaml

configurations:
  - fields.yaml
