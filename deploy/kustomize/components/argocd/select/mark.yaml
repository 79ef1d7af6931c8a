apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
  labels:
    splitproxy/inject: "true"
  annotations:
    splitproxy/argocd: "true"
