# The same entrances as nginx.conf. Kong pools by address, so the two services
# of an entrance share their connections. A retry would hide the fault.
_format_version: "3.0"

services:
  - name: direct-web
    url: http://server:8080
    retries: 0
    routes:
      - name: direct-web
        expression: net.dst.port == 8080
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
        expression: net.dst.port == 8081
        protocols: [grpc]
        strip_path: false
  - name: sidecar-web
    url: http://server:7080
    retries: 0
    routes:
      - name: sidecar-web
        expression: net.dst.port == 9080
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
        expression: net.dst.port == 9081
        protocols: [grpc]
        strip_path: false
