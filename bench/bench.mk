# The root Makefile includes this file, so paths start at the root.

GHZ_VERSION := v0.121.0

.PHONY: bench bench-docs bench-profile load bin/bench

bench: build bin/bench ## Measure four shapes beside other proxies (flags in BENCH_FLAGS)
	PATH="$(CURDIR)/bin:$$PATH" bin/bench -shapes mixed-2000,grpc,web-http1,web-close $(BENCH_FLAGS)

bench-docs: build bin/bench bin/ghz ## Measure every shape, or one FAMILY, and write the figures into the docs
	PATH="$(CURDIR)/bin:$$PATH" bin/bench -docs . -shapes '$(FAMILY)' $(BENCH_FLAGS)

bench-profile: build bin/bench ## Profile splitproxy's CPU: make bench-profile SHAPE=grpc
	rm -rf $(PROFILES)
	bin/bench -profile -shapes '$(SHAPE)' -subjects splitproxy -rounds 1 -duration 5s $(BENCH_FLAGS)
	go tool pprof -top -nodecount 40 $(PROFILES)/*.pprof

SHAPE ?= grpc
PROFILES := bench/results/profiles

load: bin/ghz ## Load your own deployment with ghz: make load TARGET=host:port
	$(if $(TARGET),,$(error set TARGET to the host:port of your deployment))
	bin/ghz --call '$(LOAD_CALL)' --rps 200 --duration 10s --duration-stop wait $(LOAD_FLAGS) '$(TARGET)'

LOAD_CALL ?= grpc.health.v1.Health/Check
LOAD_FLAGS ?= --insecure

bin/bench:
	go build -C bench -o ../bin/bench .

# ghz needs an old grpc-go, so it stays out of both modules.
bin/ghz:
	GOBIN='$(CURDIR)/bin' go install github.com/bojand/ghz/cmd/ghz@$(GHZ_VERSION)
