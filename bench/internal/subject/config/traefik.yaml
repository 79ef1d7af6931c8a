# One file is both the static configuration and, through the file provider,
# the dynamic one.
global: {checkNewVersion: false, sendAnonymousUsage: false}
log: {level: FATAL}
providers:
  file: {filename: traefik.yaml, watch: false}
entryPoints:
  main:
    address: "{{.Main}}"
    http2: {maxConcurrentStreams: 4096}
    transport:
      respondingTimeouts: {readTimeout: 0}
{{- if eq (.Option "fast" "true") "true"}}
experimental:
  fastProxy: {}
{{- end}}

http:
  routers:
    grpc: {rule: "PathPrefix(`/bench.Echo/`)", service: grpc}
    web: {rule: "Path(`/page`)", service: web}
  services:
    grpc:
      loadBalancer: {servers: [{url: "h2c://{{.Backend}}"}]}
    web:
      loadBalancer: {servers: [{url: "http://{{.Backend}}"}]}
