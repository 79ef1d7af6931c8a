version: "2"

run:
  build-tags: [containers]

linters:
  default: standard
  enable: [depguard, errorlint, misspell, nolintlint, revive, unconvert, unparam]
  settings:
    nolintlint:
      require-explanation: true
      require-specific: true
    # Imports run one way: cmd → proxy → {message → relay, web} → observe → origin
    # → fault → {h2, grpcwire} → {socket, budget}. The pool imports nothing of ours.
    depguard:
      rules:
        leaves:
          files: ["**/pool/*.go", "**/proxy/internal/{socket,budget,grpcwire}/*.go", "!$test"]
          deny:
            - {pkg: github.com/splitproxy/splitproxy, desc: this package imports nothing of ours}
        h2:
          list-mode: lax
          files: ["**/proxy/internal/h2/*.go", "!$test"]
          allow:
            - github.com/splitproxy/splitproxy/proxy/internal/budget
            - github.com/splitproxy/splitproxy/proxy/internal/socket
          deny:
            - {pkg: github.com/splitproxy/splitproxy, desc: h2 knows no gRPC and no pool}
            - {pkg: google.golang.org/grpc, desc: h2 knows no gRPC}
        below-the-paths:
          files: ["**/proxy/internal/{fault,origin,observe,web}/*.go", "!$test"]
          deny:
            - {pkg: github.com/splitproxy/splitproxy/proxy/internal/relay, desc: only proxy and message use the relay}
            - {pkg: github.com/splitproxy/splitproxy/proxy/internal/message, desc: only proxy uses the message path}
        beside-web:
          files: ["**/proxy/internal/{relay,message}/*.go", "!$test"]
          deny:
            - {pkg: github.com/splitproxy/splitproxy/proxy/internal/web, desc: only proxy uses the web path}
        library:
          list-mode: lax
          files: ["**/proxy/*.go", "**/proxy/internal/**", "!$test"]
          allow:
            - github.com/splitproxy/splitproxy/internal/address
            - github.com/splitproxy/splitproxy/internal/defaults
            - github.com/splitproxy/splitproxy/internal/logqueue
            - github.com/splitproxy/splitproxy/internal/selfsigned
          deny:
            - {pkg: github.com/splitproxy/splitproxy/internal, desc: the library does not import the command's packages}
  exclusions:
    presets: [comments]

formatters:
  enable: [gofmt]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
