apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: argocd-server
  annotations:
    link.argocd.argoproj.io/external-link: https://argocd.example.com
    argocd.argoproj.io/ignore-default-links: "true"
    # GKE ignores ingressClassName.
    kubernetes.io/ingress.class: gce
    kubernetes.io/ingress.allow-http: "false"
spec:
  tls:
    - hosts: [argocd.example.com]
      secretName: argocd-ingress-tls
  rules:
    - host: argocd.example.com
      http:
        paths:
          - path: /terminal
            pathType: ImplementationSpecific
            backend:
              service:
                name: argocd-server-gke
                port: {name: http}
          - path: /*
            pathType: ImplementationSpecific
            backend:
              service:
                name: argocd-server-gke
                port: {name: http2}
