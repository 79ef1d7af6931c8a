apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata:
  name: argocd
spec:
  gatewayClassName: example # one from `kubectl get gatewayclass`
  listeners:
    - name: web
      protocol: HTTPS
      port: 443
      hostname: argocd.example.com
      tls:
        certificateRefs:
          - name: argocd-ingress-tls
    - name: grpc
      protocol: HTTPS
      port: 443
      hostname: grpc.argocd.example.com
      tls:
        certificateRefs:
          - name: argocd-ingress-grpc-tls
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  name: argocd-server
  annotations:
    link.argocd.argoproj.io/external-link: https://argocd.example.com
spec:
  parentRefs:
    - {name: argocd, sectionName: web}
  hostnames: [argocd.example.com]
  rules:
    - backendRefs:
        - {name: argocd-server, port: 80}
      timeouts: {request: 24h}
---
apiVersion: gateway.networking.k8s.io/v1
kind: GRPCRoute
metadata:
  name: argocd-server
  annotations:
    link.argocd.argoproj.io/external-link: https://argocd.example.com
spec:
  parentRefs:
    - {name: argocd, sectionName: grpc}
  hostnames: [grpc.argocd.example.com]
  rules:
    - backendRefs:
        - {name: argocd-server-grpc, port: 80}
