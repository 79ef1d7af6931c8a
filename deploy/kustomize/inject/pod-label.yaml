apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  template:
    metadata:
      labels:
        splitproxy/injected: "true"
      # Also gives later JSON patches a map to add to.
      annotations:
        splitproxy/ports: main=7080,web=7081,admin=7090
