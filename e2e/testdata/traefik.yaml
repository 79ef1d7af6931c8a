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
  services:
    h2c:
      loadBalancer:
        servers: [{url: "h2c://{{.MainPort}}"}]
    http1:
      loadBalancer:
        servers: [{url: "http://{{or .WebPort .MainPort}}"}]
