apiVersion: apps/v1
kind: Deployment
metadata:
  name: shop
  labels: {splitproxy/inject: "true"}
spec:
  selector:
    matchLabels: {app: shop}
  template:
    metadata:
      labels: {app: shop}
    spec:
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        - name: fetch
          image: shop
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
        - name: migrate
          image: shop
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
      containers:
        - name: shop
          image: shop
          ports: [{containerPort: 8080}]
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
        - name: logs
          image: logs
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
---
apiVersion: v1
kind: Service
metadata:
  name: shop
  labels: {splitproxy/inject: "true"}
spec:
  selector: {app: shop}
  ports: [{name: http, port: 80, targetPort: 8080}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: store
  labels: {splitproxy/inject: "true"}
spec:
  selector:
    matchLabels: {app: store}
  template:
    metadata:
      labels: {app: store}
      annotations: {splitproxy/backend: "127.0.0.1:9000"}
    spec:
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: store
          image: store
          ports: [{containerPort: 9000}]
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: bystander
  labels: {splitproxy/inject: "false"}
spec:
  selector:
    matchLabels: {app: bystander}
  template:
    metadata:
      labels: {app: bystander}
    spec:
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: bystander
          image: bystander
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
