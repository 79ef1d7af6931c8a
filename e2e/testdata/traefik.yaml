http:
  routers:
    h2c:
      service: h2c
{{- if .WebPort}}
      rule: HeaderRegexp(`Content-Type`, `^application/grpc($|[+;])`)
    web:
      service: web
{{- end}}
      rule: PathPrefix(`/`)
  services:
    h2c:
      loadBalancer:
        servers: [{url: "h2c://{{.MainPort}}"}]
{{- if .WebPort}}
    web:
      loadBalancer:
        servers: [{url: "http://{{.WebPort}}"}]
{{- end}}
