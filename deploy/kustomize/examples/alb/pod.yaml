# The load balancer is slow to stop using a pod, so the server waits longer. It
# is found by position, because Argo CD's manifests and its chart name it differently.
- {op: add, path: /spec/template/spec/terminationGracePeriodSeconds, value: 60}
- {op: replace, path: /spec/template/spec/containers/0/lifecycle/preStop/sleep/seconds, value: 32}
