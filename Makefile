VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)
MODULES := . deploy bench
# The race detector needs cgo, and so a C compiler.
RACE := $(if $(shell command -v $(firstword $(shell go env CC))),-race)
SOAK_DURATION ?= 20m
FUZZ_TIME ?= 1m
CONFORMANCE := connectrpc.com/conformance/cmd

each-module = set -e; for module in $(MODULES); do (cd $$module && $(1)); done
# Vetting is left to lint.
go-test = go test -vet=off
go-test-race = $(if $(RACE),CGO_ENABLED=1 GORACE=atexit_sleep_ms=0) $(go-test) $(RACE)

.PHONY: help build demo test test-proxy test-e2e test-modules test-full lint soak fuzz vuln clean

help: ## list these targets
	@grep -hE '^[a-z0-9-]+:.*## ' $(MAKEFILE_LIST) | sed -E 's/:.*## /\t/' | expand -t 14

# grpcnotrace leaves out grpc-go's debug pages, whose templates keep 2 MiB of unused methods linked.
build: ## build bin/splitproxy
	CGO_ENABLED=0 go build -trimpath -tags grpcnotrace -ldflags "-X main.version=$(VERSION)" -o bin/splitproxy ./cmd/splitproxy

demo: build ## run the proxy on loopback in front of a demo server
	@bin/splitproxy demo

# Many tests wait on timers and on other programs, so more run at once than there are cores.
test: ## run the tests, with the race detector where a C compiler exists
	@$(MAKE) --no-print-directory -k -j 3 test-proxy test-e2e test-modules

# The tag overwrites each lent buffer once it is given back. It and the race detector
# both allocate, so memory is counted without them.
test-proxy: ## run the tests that have the proxy in their own process
	$(go-test-race) -tags poison -p 4 -parallel 8 ./cmd/... ./internal/... ./pool/... ./proxy/...
	$(go-test) -run 'TestAllocations|TestIdle.*HoldsNothing' ./proxy ./proxy/test/limits

# The race detector cannot see into other programs.
test-e2e: ## run the tests that drive the built binary
	$(go-test) -parallel 6 ./e2e/...

test-modules: ## run the tests of deploy and bench
	cd deploy && $(go-test) ./...
	cd bench && $(go-test) ./... && $(go-test-race) ./internal/load

test-full: ## run the tests at full size: 100,000 requests, 1 GiB streams
	GOBIN="$(CURDIR)/bin" go install $(CONFORMANCE)/connectconformance@v1.0.7 $(CONFORMANCE)/referenceserver@v1.0.7
	PATH="$(CURDIR)/bin:$$PATH" TEST_FULL=1 go test -p 1 -timeout 40m ./...

lint: ## run golangci-lint and go vet
	@$(call each-module,golangci-lint run ./... && go vet ./...)

soak: ## run mixed traffic through nginx, with faults, for SOAK_DURATION
	SOAK_DURATION=$(SOAK_DURATION) go test -count 1 -timeout 0 -v -run TestSoak ./e2e

# Goroutines make coverage vary, so minimizing a new input would use all its time.
fuzz: ## run each fuzz target for FUZZ_TIME
	@set -e; grep -roE --include '*_test.go' '^func Fuzz[A-Za-z0-9]+' internal proxy | while IFS=': ' read -r file _ target; do \
		go test -run '^$$' -fuzz "^$$target$$" -fuzztime $(FUZZ_TIME) -fuzzminimizetime 1s "./$$(dirname $$file)"; done

vuln: ## look for known vulnerabilities in what we build on
	go run golang.org/x/vuln/cmd/govulncheck@v1.10.0 ./...

clean: ## remove what was built
	rm -rf bin dist bench/results

include deploy/deploy.mk bench/bench.mk
