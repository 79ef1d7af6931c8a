apiVersion: v1
kind: Service
metadata:
  name: awx-gke
  annotations:
    cloud.google.com/neg: '{"ingress": true}'
    cloud.google.com/backend-config: '{"default": "awx"}'
spec:
  selector:
    app.kubernetes.io/name: awx-web
  ports:
    - {name: http, port: 80, targetPort: 7081}
---
apiVersion: cloud.google.com/v1
kind: BackendConfig
metadata:
  name: awx
spec:
  # Limits a whole response or WebSocket, not a silence. The default is 30.
  timeoutSec: 86400
  # GKE cannot infer a check from a native sidecar's probe.
  healthCheck:
    type: HTTP
    port: 7081
    requestPath: /api/v2/ping/
