# The load balancer is slow to stop using a pod, so both containers wait longer.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: argocd-server
spec:
  template:
    spec:
      terminationGracePeriodSeconds: 60
      containers:
        - name: argocd-server
          lifecycle:
            preStop:
              exec:
                command: [sleep, "32"]
        - name: splitproxy
          env:
            - {name: SPLITPROXY_DRAIN_DELAY, value: 30s}
