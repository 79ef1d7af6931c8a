apiVersion: awx.ansible.com/v1beta1
kind: AWX
metadata:
  name: awx
spec:
  ingress_type: none
  # The policy reads these from the web pods. The load balancer is slow to stop
  # using a pod, and Google's proxies lose their X-Forwarded-Proto unless trusted.
  web_annotations: |
    splitproxy/backend: 127.0.0.1:8052
    splitproxy/stop-delay: "60"
    splitproxy.setting/TRUSTED_PROXIES: 35.191.0.0/16,130.211.0.0/22
