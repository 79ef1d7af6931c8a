# deploy/helm/argo-cd-values.yaml repeats the result, and a test compares them.
- {op: test, path: /sidecar/ports/0/name, value: splitproxy-main}
- {op: remove, path: /sidecar/ports/0}
- {op: test, path: /sidecar/env/0/name, value: SPLITPROXY_BACKEND}
- op: replace
  path: /sidecar/env/0
  value: {name: SPLITPROXY_BACKEND, value: "https://127.0.0.1:8081"}
- op: add
  path: /sidecar/env/0
  value: {name: SPLITPROXY_LISTEN, value: ":8080"}
# The server's certificate has no name for loopback, where alone it is met.
- op: add
  path: /sidecar/env/-
  value: {name: SPLITPROXY_BACKEND_SKIP_VERIFY, value: "true"}
- op: add
  path: /sidecar/env/-
  value: {name: SPLITPROXY_TLS_REDIRECT, value: "true"}
# In Argo CD's order of preference.
- op: add
  path: /sidecar/env/-
  value: {name: SPLITPROXY_TLS_CERT_DIRS, value: "/tls/argocd-server-tls,/tls/argocd-secret"}
- op: add
  path: /sidecar/env/-
  value:
    name: SPLITPROXY_TLS_MIN_VERSION
    valueFrom:
      configMapKeyRef: {name: argocd-cmd-params-cm, key: server.tls.minversion, optional: true}
- op: add
  path: /sidecar/env/-
  value:
    name: SPLITPROXY_TLS_CIPHERS
    valueFrom:
      configMapKeyRef: {name: argocd-cmd-params-cm, key: server.tls.ciphers, optional: true}
# If true, this turns off all of the TLS above, on both sides.
- op: add
  path: /sidecar/env/-
  value:
    name: SPLITPROXY_SERVER_INSECURE
    valueFrom:
      configMapKeyRef: {name: argocd-cmd-params-cm, key: server.insecure, optional: true}
# No subPath, or a certificate that is made or renewed later would never arrive.
- op: add
  path: /sidecar/volumeMounts
  value:
    - {name: splitproxy-server-tls, mountPath: /tls/argocd-server-tls, readOnly: true}
    - {name: splitproxy-default-tls, mountPath: /tls/argocd-secret, readOnly: true}
