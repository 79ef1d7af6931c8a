- {op: test, path: /spec/template/spec/initContainers/0/name, value: splitproxy}
- {op: remove, path: /spec/template/spec/initContainers/0}
- {op: add, path: /spec/template/spec/containers/0/restartPolicy, value: Always}
# SIGTERM comes only after the server has exited, so little is left to wait for.
- op: add
  path: /spec/template/spec/containers/0/env/-
  value: {name: SPLITPROXY_DRAIN_DELAY, value: 0s}
- op: add
  path: /spec/template/spec/containers/0/env/-
  value: {name: SPLITPROXY_DRAIN_TIMEOUT, value: 3s}
- op: move
  from: /spec/template/spec/containers/0
  path: /spec/template/spec/initContainers/-
