apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: argocd-server
  annotations:
    link.argocd.argoproj.io/external-link: https://argocd.example.com
    argocd.argoproj.io/ignore-default-links: "true"
    alb.ingress.kubernetes.io/scheme: internal
    alb.ingress.kubernetes.io/target-type: ip
    # gRPC needs HTTPS. The controller finds the host's certificate in ACM.
    alb.ingress.kubernetes.io/listen-ports: '[{"HTTPS": 443}]'
    # The most that ALB allows. PINGs do not reset it.
    alb.ingress.kubernetes.io/load-balancer-attributes: idle_timeout.timeout_seconds=4000
    alb.ingress.kubernetes.io/healthcheck-path: /healthz
    alb.ingress.kubernetes.io/conditions.argocd-server-grpc: >-
      [{"field": "http-header", "httpHeaderConfig": {"httpHeaderName": "Content-Type",
      "values": ["application/grpc", "application/grpc+*"]}}]
spec:
  ingressClassName: alb
  rules:
    - host: argocd.example.com
      http:
        paths:
          # Rules are tried in order, so the one with a condition comes first.
          - path: /
            pathType: Prefix
            backend:
              service:
                name: argocd-server-grpc
                port: {name: grpc}
          - path: /
            pathType: Prefix
            backend:
              service:
                name: argocd-server
                port: {name: http}
