apiVersion: v1
kind: Service
metadata:
  name: argocd-server-grpc
  annotations:
    alb.ingress.kubernetes.io/backend-protocol-version: GRPC
    # A live server answers an unknown method with 12, and needs no token for
    # it. When the server is down, the sidecar answers 14.
    alb.ingress.kubernetes.io/healthcheck-path: /AWS.ALB/healthcheck
    alb.ingress.kubernetes.io/success-codes: "12"
spec:
  selector:
    app.kubernetes.io/name: argocd-server
  ports:
    - name: grpc
      port: 80
      targetPort: 7080
