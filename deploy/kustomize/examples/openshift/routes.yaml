apiVersion: route.openshift.io/v1
kind: Route
metadata:
  name: argocd-server
  annotations:
    link.argocd.argoproj.io/external-link: https://argocd.example.com
    haproxy.router.openshift.io/timeout: 24h
    haproxy.router.openshift.io/timeout-tunnel: 24h
spec:
  host: argocd.example.com
  to: {kind: Service, name: argocd-server}
  port: {targetPort: http}
  tls:
    termination: edge
    insecureEdgeTerminationPolicy: Redirect
---
apiVersion: route.openshift.io/v1
kind: Route
metadata:
  name: argocd-server-grpc
  annotations:
    link.argocd.argoproj.io/external-link: https://argocd.example.com
    haproxy.router.openshift.io/timeout: 24h
spec:
  host: grpc.argocd.example.com
  to: {kind: Service, name: argocd-server-grpc}
  port: {targetPort: grpc}
  tls:
    termination: edge
    # Where the cluster lacks this field, set certificate and key instead.
    externalCertificate: {name: argocd-ingress-grpc-tls}
---
# The router reads the certificate itself.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: argocd-server-grpc-certificate
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [argocd-ingress-grpc-tls]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: argocd-server-grpc-certificate
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: argocd-server-grpc-certificate
subjects:
  - {kind: ServiceAccount, name: router, namespace: openshift-ingress}
