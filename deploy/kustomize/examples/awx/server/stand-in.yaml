# splitproxy's demo server, under the name and port of AWX's web Deployment.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: awx-web
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: awx-web
  template:
    metadata:
      labels:
        app.kubernetes.io/name: awx-web
    spec:
      containers:
        - name: awx-web
          image: registry.invalid/splitproxy
          args: [demo-server, --listen, ":8052"]
          ports:
            - containerPort: 8052
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
