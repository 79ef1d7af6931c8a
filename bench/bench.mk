# The root Makefile includes this file, so paths start at the root.

GHZ_VERSION := v0.121.0

.PHONY: bench bench-full bench-docs bench-check bench-profile pgo load bin/bench

bench: build bin/bench ## Measure the headline shapes beside other proxies (flags in BENCH_FLAGS)
	bin/bench $(BENCH_FLAGS)

bench-full: build bin/bench bin/ghz ## Measure every shape with every subject
	bin/bench -full $(BENCH_FLAGS)

bench-docs: build bin/bench bin/ghz ## The same, and write the figures into the docs
	bin/bench -full -docs . $(BENCH_FLAGS)

bench-check: build bin/bench ## Compare our generator's ratios with those from h2load and wrk
	bin/bench -cross-check -shapes ingress -rounds 3 $(BENCH_FLAGS)

bench-profile: build bin/bench ## Profile splitproxy's CPU: make bench-profile SHAPE=grpc
	$(call profile,$(SHAPE))
	go tool pprof -top -nodecount 40 $(PROFILES)/*.pprof

pgo: build bin/bench ## Renew cmd/splitproxy/default.pgo from the ingress shapes
	$(call profile,ingress)
	go tool pprof -proto -output cmd/splitproxy/default.pgo $(PROFILES)/*.pprof

SHAPE ?= grpc
PROFILES := bench/results/profiles
profile = rm -rf $(PROFILES) && bin/bench -profile -shapes '$(1)' -subjects splitproxy -rounds 1 -duration 5s $(BENCH_FLAGS)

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
