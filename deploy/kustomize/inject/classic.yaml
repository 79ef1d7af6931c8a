# SIGTERM comes at once. The image has no shell, so the delay is built in.
- op: add
  path: /spec/template/spec/containers/0/env/-
  value: {name: SPLITPROXY_DRAIN_DELAY, value: 5s}
- op: add
  path: /spec/template/spec/containers/0/env/-
  value: {name: SPLITPROXY_DRAIN_TIMEOUT, value: 22s}
- op: move
  from: /spec/template/spec/containers/0
  path: /spec/template/spec/containers/-
