ARG GO_IMAGE=docker.io/library/golang:1.26

# Go cross-compiles, so no stage runs under emulation.
FROM --platform=$BUILDPLATFORM $GO_IMAGE AS build
WORKDIR /src
COPY . .
ARG TARGETOS
ARG TARGETARCH
ARG VERSION=dev
RUN --mount=type=cache,target=/go/pkg/mod --mount=type=cache,target=/root/.cache/go-build \
    CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH \
    go build -trimpath -tags grpcnotrace -ldflags "-s -w -X main.version=$VERSION" -o /splitproxy ./cmd/splitproxy

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /splitproxy /splitproxy
# Numeric, or Kubernetes cannot verify runAsNonRoot.
USER 65532:65532
EXPOSE 7080 7081 7090
ENTRYPOINT ["/splitproxy"]
