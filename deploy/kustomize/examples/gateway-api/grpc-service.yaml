apiVersion: v1
kind: Service
metadata:
  name: argocd-server-grpc
spec:
  selector:
    app.kubernetes.io/name: argocd-server
  ports:
    - name: grpc
      port: 80
      targetPort: 7080
      appProtocol: kubernetes.io/h2c
