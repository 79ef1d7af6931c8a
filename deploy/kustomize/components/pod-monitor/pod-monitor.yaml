apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: splitproxy
spec:
  selector:
    matchLabels:
      splitproxy/injected: "true"
  podMetricsEndpoints:
    - port: splitproxy-adm
      path: /metrics
