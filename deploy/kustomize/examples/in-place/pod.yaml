apiVersion: apps/v1
kind: Deployment
metadata:
  name: app
spec:
  template:
    metadata:
      annotations:
        splitproxy/backend: 127.0.0.1:9001
        splitproxy/ports: main=9000,web=7081,admin=7090
    spec:
      initContainers:
        - name: splitproxy
          env:
            - {name: SPLITPROXY_LISTEN, value: ":9000"}
            # As the server, which takes no TLS. For one that does, mount its
            # certificate, and write the backend with https://.
            - {name: SPLITPROXY_TLS_ACCEPT, value: "false"}
          ports:
            - {containerPort: 7080, $patch: delete}
      containers:
        # Its ports and readiness probe stay on 9000. So the Service finds the
        # port's name, and a pod with only half of this change is never ready.
        - name: app
          args: [demo-server, --listen, ":9001"]
          # Past the sidecar, or its failure would get the server killed.
          livenessProbe:
            httpGet: {port: 9001}
