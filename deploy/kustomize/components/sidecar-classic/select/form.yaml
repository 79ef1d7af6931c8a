apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
  annotations:
    splitproxy/form: classic
