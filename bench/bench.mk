# The root Makefile includes this file, so paths start at the root.

GHZ_VERSION := v0.121.0

.PHONY: bench bench-full load bin/bench

bench: build bin/bench bin/ghz ## Measure the performance targets beside other proxies (flags in BENCH_FLAGS)
	bin/bench $(BENCH_FLAGS)

bench-full: build bin/bench bin/ghz ## Measure every shape with every subject
	bin/bench -full $(BENCH_FLAGS)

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
