# Installs splitproxy in place with the argo-cd chart, on Kubernetes 1.30 or later:
#
#   helm upgrade --install argocd argo/argo-cd --namespace argocd --wait \
#     -f argo-cd-values.yaml -f yours.yaml --set splitproxy.image=IMAGE
#
# Helm replaces a list, and does not merge it. If your values set
# server.extraArgs, initContainers or volumes, repeat these entries there.
splitproxy:
  image: ""

server:
  # The chart's own --port comes first, and the last one wins.
  extraArgs:
    - --port=8081
  podLabels:
    splitproxy/injected: "true"
  # The server must outlive the ingress's last requests to this pod.
  lifecycle:
    preStop:
      sleep: {seconds: 5}
  # The chart ties this probe to the Service's port, which is now the sidecar's.
  # Ten minutes outlast the kubelet's longest wait to restart a container, so
  # that a sidecar that crashes does not get the server killed.
  livenessProbe:
    failureThreshold: 60
    periodSeconds: 10

  # The chart renders this list as a template.
  initContainers:
    - name: splitproxy
      # Everything above the last line refuses values that would break the pod.
      image: |-
        {{ $server := .Values.server -}}
        {{ $args := printf " %s " (join " " $server.extraArgs) -}}
        {{ if ne (regexFindAll " --port[= ][^ ]*" $args -1 | last | default "" | replace "=" " ") " --port 8081" -}}
        {{ fail "splitproxy: the last --port in server.extraArgs must be --port=8081" -}}
        {{ end -}}
        {{ if regexMatch " --(insecure|tlsminversion|tlsciphers)[= ]" $args -}}
        {{ fail "splitproxy cannot follow --insecure, --tlsminversion or --tlsciphers: set server.insecure, server.tls.minversion or server.tls.ciphers in configs.params" -}}
        {{ end -}}
        {{ range concat .Values.global.env $server.env -}}
        {{ if has .name (list "ARGOCD_SERVER_INSECURE" "ARGOCD_TLS_MIN_VERSION" "ARGOCD_TLS_CIPHERS") -}}
        {{ fail (printf "splitproxy cannot follow %s: set it through configs.params" .name) -}}
        {{ end -}}
        {{ end -}}
        {{ range $name, $port := $server.containerPorts -}}
        {{ if has (int $port) (list 7081 7090 8081) -}}
        {{ fail (printf "splitproxy needs 7081, 7090 and 8081: change server.containerPorts.%s" $name) -}}
        {{ end -}}
        {{ end -}}
        {{ range list "splitproxy-server-tls" "splitproxy-default-tls" -}}
        {{ if not (contains . (toJson (concat $.Values.global.extraVolumes $server.volumes))) -}}
        {{ fail (printf "splitproxy: server.volumes must keep %s" .) -}}
        {{ end -}}
        {{ end -}}
        {{ required "splitproxy: set splitproxy.image to the image that you pushed" .Values.splitproxy.image }}
      restartPolicy: Always
      env:
        - {name: SPLITPROXY_LISTEN, value: ":{{ .Values.server.containerPorts.server }}"}
        - {name: SPLITPROXY_BACKEND, value: "https://127.0.0.1:8081"}
        - {name: GOMEMLIMIT, value: 440MiB}
        - {name: SPLITPROXY_DRAIN_DELAY, value: 0s}
        - {name: SPLITPROXY_DRAIN_TIMEOUT, value: 3s}
        - {name: SPLITPROXY_BACKEND_SKIP_VERIFY, value: "true"}
        - {name: SPLITPROXY_TLS_REDIRECT, value: "true"}
        - {name: SPLITPROXY_TLS_CERT_DIRS, value: "/tls/argocd-server-tls,/tls/argocd-secret"}
        - name: SPLITPROXY_TLS_MIN_VERSION
          valueFrom:
            configMapKeyRef: {name: argocd-cmd-params-cm, key: server.tls.minversion, optional: true}
        - name: SPLITPROXY_TLS_CIPHERS
          valueFrom:
            configMapKeyRef: {name: argocd-cmd-params-cm, key: server.tls.ciphers, optional: true}
        - name: SPLITPROXY_SERVER_INSECURE
          valueFrom:
            configMapKeyRef: {name: argocd-cmd-params-cm, key: server.insecure, optional: true}
      ports:
        - {name: splitproxy-web, containerPort: 7081}
        - {name: splitproxy-adm, containerPort: 7090}
      startupProbe:
        httpGet: {path: /livez, port: 7090}
        periodSeconds: 1
        failureThreshold: 30
      livenessProbe:
        httpGet: {path: /livez, port: 7090}
        timeoutSeconds: 5
      readinessProbe:
        httpGet: {path: /readyz, port: 7090}
        periodSeconds: 5
        timeoutSeconds: 3
      resources:
        requests: {cpu: 50m, memory: 32Mi}
        limits: {memory: 512Mi}
      securityContext:
        runAsNonRoot: true
        readOnlyRootFilesystem: true
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
        seccompProfile: {type: RuntimeDefault}
      volumeMounts:
        - {name: splitproxy-server-tls, mountPath: /tls/argocd-server-tls, readOnly: true}
        - {name: splitproxy-default-tls, mountPath: /tls/argocd-secret, readOnly: true}

  # argocd-secret also holds the key that signs sessions, so only the pair is mounted.
  volumes:
    - name: splitproxy-server-tls
      secret:
        secretName: argocd-server-tls
        optional: true
        items:
          - {key: tls.crt, path: tls.crt}
          - {key: tls.key, path: tls.key}
    - name: splitproxy-default-tls
      secret:
        secretName: argocd-secret
        optional: true
        items:
          - {key: tls.crt, path: tls.crt}
          - {key: tls.key, path: tls.key}
