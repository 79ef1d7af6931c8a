apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  template:
    spec:
      volumes:
        - name: splitproxy-server-tls
          secret:
            secretName: argocd-server-tls
            optional: true
            items:
              - {key: tls.crt, path: tls.crt}
              - {key: tls.key, path: tls.key}
        # This Secret also holds the key that signs sessions, so only the pair is
        # mounted. It is optional because the server adds it on its first start.
        - name: splitproxy-default-tls
          secret:
            secretName: argocd-secret
            optional: true
            items:
              - {key: tls.crt, path: tls.crt}
              - {key: tls.key, path: tls.key}
