http:
  routers:
{{- if .WebPort}}
    h2c: {service: h2c, rule: "HeaderRegexp(`Content-Type`, `^application/grpc($|[+;])`)"}
    http1: {service: http1, rule: "PathPrefix(`/`)"}
{{- else}}
    h2c: {service: h2c, rule: "PathPrefix(`/`)"}
    # Traefik itself fails a WebSocket for an h2c service, before it connects.
    http1: {service: http1, rule: "HeaderRegexp(`Upgrade`, `(?i)websocket`)"}
{{- end}}
    # Traefik cuts short about one reply in 200,000 to an upload of a stated length, with
    # no sidecar too, unless it has read the upload first.
    uploads:
      service: {{if .WebPort}}http1{{else}}h2c{{end}}
      rule: "Path(`/echo`) && HeaderRegexp(`Content-Length`, `.`)"
      priority: 1000
      middlewares: [read-first]
  middlewares:
    read-first:
      buffering: {memRequestBodyBytes: 16777216, memResponseBodyBytes: 16777216}
  services:
    h2c:
      loadBalancer:
        servers: [{url: "h2c://{{.MainPort}}"}]
    http1:
      loadBalancer:
        servers: [{url: "http://{{or .WebPort .MainPort}}"}]
