# The same entrances as nginx.conf. Kong pools by address, so the two services
# of an entrance share their connections.
# compose.yaml turns off the retries that `retries: 0` does not.
_format_version: "3.0"

# net.dst.port is the port in the Host header, which is the published one and may
# be moved. This runs before the router, and names the port that Kong listens on.
plugins:
  - name: pre-function
    config:
      rewrite:
        - ngx.req.set_header("x-entrance", ngx.var.server_port)

services:
  - name: direct-web
    url: http://server:8080
    retries: 0
    routes:
      - name: direct-web
        expression: http.headers.x_entrance == "8080"
        protocols: [http]
        strip_path: false
        preserve_host: true
        response_buffering: false
  - name: direct-grpc
    protocol: grpc
    host: server
    port: 8080
    retries: 0
    routes:
      - name: direct-grpc
        expression: http.headers.x_entrance == "8081"
        protocols: [grpc]
        strip_path: false
  - name: sidecar-web
    url: http://server:7080
    retries: 0
    routes:
      - name: sidecar-web
        expression: http.headers.x_entrance == "9080"
        protocols: [http]
        strip_path: false
        preserve_host: true
        response_buffering: false
  - name: sidecar-grpc
    protocol: grpc
    host: server
    port: 7080
    retries: 0
    routes:
      - name: sidecar-grpc
        expression: http.headers.x_entrance == "9081"
        protocols: [grpc]
        strip_path: false
