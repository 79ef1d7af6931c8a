apiVersion: apps/v1
kind: Deployment
metadata:
  name: argocd-server
spec:
  template:
    spec:
      terminationGracePeriodSeconds: 90
      initContainers:
        - name: splitproxy
          env:
            # Google's proxies. Their X-Forwarded-Proto is dropped otherwise.
            - name: SPLITPROXY_TRUSTED_PROXIES
              value: 35.191.0.0/16,130.211.0.0/22
      containers:
        - name: argocd-server
          lifecycle:
            # The load balancer is slow to stop using a pod.
            preStop:
              sleep: {seconds: 60}
