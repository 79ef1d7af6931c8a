# Selects the web pods by the operator's own labels. The AWX resource could pass
# splitproxy/inject on through additional_labels, but to every pod: the task
# pods, the migrations and the database too.
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicyBinding
metadata:
  name: splitproxy-awx
spec:
  policyName: splitproxy
  matchResources:
    objectSelector:
      matchLabels:
        app.kubernetes.io/name: awx-web # the AWX resource's name, and -web
        app.kubernetes.io/managed-by: awx-operator
  # An AWX of the same name in another namespace finds none, and is left alone.
  paramRef:
    name: splitproxy-injection
    parameterNotFoundAction: Allow
