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
    # Imports run one way, as the table in docs/architecture.md has it.
    depguard:
      rules:
        leaves:
          list-mode: lax
          files: ["**/pool/*.go", "**/proxy/internal/{panics,poison,poll,stream,budget,grpcwire}/*.go", "**/internal/proxyheader/*.go", "!$test"]
          allow:
            - github.com/splitproxy/splitproxy/proxy/internal/panics
            - github.com/splitproxy/splitproxy/proxy/internal/poison
          deny:
            - {pkg: github.com/splitproxy/splitproxy, desc: this package imports nothing of ours but panics and poison}
        socket:
          list-mode: lax
          files: ["**/proxy/internal/socket/*.go", "!$test"]
          allow:
            - github.com/splitproxy/splitproxy/proxy/internal/panics
            - github.com/splitproxy/splitproxy/proxy/internal/poison
            - github.com/splitproxy/splitproxy/proxy/internal/poll
          deny:
            - {pkg: github.com/splitproxy/splitproxy, desc: a socket knows only its driver}
        codecs:
          list-mode: lax
          files: ["**/proxy/internal/{link,h1,h2}/*.go", "!$test"]
          allow:
            - github.com/splitproxy/splitproxy/proxy/internal/budget
            - github.com/splitproxy/splitproxy/proxy/internal/link
            - github.com/splitproxy/splitproxy/proxy/internal/panics
            - github.com/splitproxy/splitproxy/proxy/internal/poll
            - github.com/splitproxy/splitproxy/proxy/internal/socket
            - github.com/splitproxy/splitproxy/proxy/internal/stream
          deny:
            - {pkg: github.com/splitproxy/splitproxy, desc: "a codec knows no other codec, no gRPC and no pool"}
            - {pkg: google.golang.org/grpc, desc: a codec knows no gRPC}
        backend:
          list-mode: lax
          files: ["**/proxy/internal/backend/*.go", "!$test"]
          allow:
            - github.com/splitproxy/splitproxy/internal/address
            - github.com/splitproxy/splitproxy/pool
            - github.com/splitproxy/splitproxy/proxy/internal/budget
            - github.com/splitproxy/splitproxy/proxy/internal/grpcwire
            - github.com/splitproxy/splitproxy/proxy/internal/h1
            - github.com/splitproxy/splitproxy/proxy/internal/h2
            - github.com/splitproxy/splitproxy/proxy/internal/link
            - github.com/splitproxy/splitproxy/proxy/internal/panics
            - github.com/splitproxy/splitproxy/proxy/internal/poll
            - github.com/splitproxy/splitproxy/proxy/internal/socket
            - github.com/splitproxy/splitproxy/proxy/internal/stream
          deny:
            - {pkg: github.com/splitproxy/splitproxy, desc: backend knows nothing of clients}
        above-the-codecs:
          list-mode: lax
          files: ["**/proxy/internal/{fault,origin,observe,relay,grpcweb,health}/*.go", "!$test"]
          allow:
            - github.com/splitproxy/splitproxy/internal/address
            - github.com/splitproxy/splitproxy/proxy/internal/budget
            - github.com/splitproxy/splitproxy/proxy/internal/fault
            - github.com/splitproxy/splitproxy/proxy/internal/grpcwire
            - github.com/splitproxy/splitproxy/proxy/internal/observe
            - github.com/splitproxy/splitproxy/proxy/internal/origin
            - github.com/splitproxy/splitproxy/proxy/internal/panics
            - github.com/splitproxy/splitproxy/proxy/internal/poll
            - github.com/splitproxy/splitproxy/proxy/internal/socket
            - github.com/splitproxy/splitproxy/proxy/internal/stream
            - google.golang.org/grpc/codes
          deny:
            - {pkg: github.com/splitproxy/splitproxy, desc: "this package knows no codec, no pool and no message mode"}
            - {pkg: google.golang.org/grpc, desc: only message stands on grpc-go}
        front:
          files: ["**/proxy/internal/front/*.go", "!$test"]
          deny:
            - {pkg: github.com/splitproxy/splitproxy/proxy/internal/relay, desc: only proxy routes a request}
        message:
          list-mode: lax
          files: ["**/proxy/internal/message/*.go", "!$test"]
          deny:
            - {pkg: github.com/splitproxy/splitproxy/proxy/internal/relay, desc: only proxy joins the message path to the relay}
            - {pkg: github.com/splitproxy/splitproxy/proxy/internal/backend, desc: message knows no pool}
            - {pkg: github.com/splitproxy/splitproxy/proxy/internal/h2, desc: message knows no codec}
        library:
          list-mode: lax
          files: ["**/proxy/*.go", "**/proxy/internal/**", "!$test"]
          allow:
            - github.com/splitproxy/splitproxy/internal/address
            - github.com/splitproxy/splitproxy/internal/defaults
            - github.com/splitproxy/splitproxy/internal/logqueue
            - github.com/splitproxy/splitproxy/internal/proxyheader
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
