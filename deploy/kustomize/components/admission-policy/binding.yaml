apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicyBinding
metadata:
  name: splitproxy
spec:
  policyName: splitproxy
  matchResources:
    objectSelector:
      matchLabels:
        splitproxy/inject: "true"
  # Looked up in the pod's namespace. Where it is missing, a labelled pod is
  # refused, and so does not start without its sidecar.
  paramRef:
    name: splitproxy-injection
    parameterNotFoundAction: Deny
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: splitproxy-injection
data:
  splitproxy-image: registry.invalid/splitproxy
