apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: argocd-server
  annotations:
    link.argocd.argoproj.io/external-link: https://argocd.example.com
    argocd.argoproj.io/ignore-default-links: "true"
    konghq.com/protocols: https
    konghq.com/https-redirect-status-code: "308"
    konghq.com/response-buffering: "false"
spec:
  ingressClassName: kong
  tls:
    - hosts: [argocd.example.com]
      secretName: argocd-ingress-tls
  rules:
    - host: argocd.example.com
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service:
                name: argocd-server
                port: {name: http}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: argocd-server-grpc
  annotations:
    link.argocd.argoproj.io/external-link: https://argocd.example.com
    argocd.argoproj.io/ignore-default-links: "true"
    konghq.com/protocols: grpcs
    konghq.com/headers.content-type: "~*^application/grpc($|[+;])"
spec:
  ingressClassName: kong
  tls:
    - hosts: [argocd.example.com]
      secretName: argocd-ingress-tls
  rules:
    - host: argocd.example.com
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service:
                name: argocd-server-grpc
                port: {name: grpc}
