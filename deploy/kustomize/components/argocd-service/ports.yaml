# Numbers, because a port's name reaches a native sidecar only from 1.33.
- {op: test, path: /spec/ports/0/name, value: http}
- {op: test, path: /spec/ports/1/name, value: https}
- {op: replace, path: /spec/ports/0/targetPort, value: 7080}
- {op: replace, path: /spec/ports/1/targetPort, value: 7080}
