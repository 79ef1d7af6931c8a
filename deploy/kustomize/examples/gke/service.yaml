apiVersion: v1
kind: Service
metadata:
  name: argocd-server-gke
  annotations:
    cloud.google.com/neg: '{"ingress": true}'
    cloud.google.com/backend-config: '{"default": "argocd-server"}'
    # HTTP2 means TLS too. GKE accepts the sidecar's self-signed certificate.
    cloud.google.com/app-protocols: '{"http": "HTTP", "http2": "HTTP2"}'
spec:
  selector:
    app.kubernetes.io/name: argocd-server
  ports:
    - {name: http, port: 80, targetPort: 7081}
    - {name: http2, port: 443, targetPort: 7081}
---
apiVersion: cloud.google.com/v1
kind: BackendConfig
metadata:
  name: argocd-server
spec:
  # Limits a whole response or WebSocket, not a silence. The default is 30.
  timeoutSec: 86400
  # GKE cannot infer a check from a native sidecar's probe.
  healthCheck:
    type: HTTP
    port: 7081
    requestPath: /healthz
