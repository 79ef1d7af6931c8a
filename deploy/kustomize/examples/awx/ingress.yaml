apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: awx
  annotations:
    link.argocd.argoproj.io/external-link: https://awx.example.com
    argocd.argoproj.io/ignore-default-links: "true"
    # GKE ignores ingressClassName.
    kubernetes.io/ingress.class: gce
    kubernetes.io/ingress.allow-http: "false"
spec:
  tls:
    - hosts: [awx.example.com]
      secretName: awx-ingress-tls
  rules:
    - host: awx.example.com
      http:
        paths:
          # A bare / would match the front page and none of its files.
          - path: /*
            pathType: ImplementationSpecific
            backend:
              service:
                name: awx-gke
                port: {name: http}
