apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  template:
    spec:
      initContainers:
        - name: splitproxy
          env:
            - {name: SPLITPROXY_TLS_CERT_FILE, value: /tls/tls.crt}
            - {name: SPLITPROXY_TLS_KEY_FILE, value: /tls/tls.key}
          volumeMounts:
            # No subPath, or a renewed certificate would never arrive.
            - {name: splitproxy-tls, mountPath: /tls, readOnly: true}
      volumes:
        - name: splitproxy-tls
          secret: {secretName: splitproxy-tls}
