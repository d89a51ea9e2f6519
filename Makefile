# `make help` lists the targets. A file in mk/ adds more; it adds those that CI should run to CI_TARGETS.

GO       ?= go
VERSION  ?= $(shell git describe --tags --always --dirty 2>/dev/null)
LDFLAGS  ?= -X github.com/pinwatch/pinwatch/config.version=$(VERSION)
# Black-box tests mostly wait for the servers, so more of them than there are cores run at once.
PARALLEL ?= 8
# A count, since go test can take the end of a duration for a failure. For example: make fuzz FUZZTIME=5m
FUZZTIME ?= 3000x
# For example: make test TESTFLAGS='-v -run Teardown'
TESTFLAGS ?=
TEST_ORDER ?= test-unit test-blackbox

# A package without tests would be compiled for the race detector all the same.
UNIT_PACKAGES = $(shell $(GO) list -f '{{if or .TestGoFiles .XTestGoFiles}}{{.ImportPath}}{{end}}' ./... | grep -v '/pinwatch/tests')
CI_TARGETS := fuzz
# An embedded ClickHouse, for the log queries.
CHDB := bin/chdb-3.4.0

# $(call tool,NAME) is the path of a program, installed at its pinned version if it is not on PATH.
tool = "$$($(GO) run ./tests/tool $(1))"

.DEFAULT_GOAL := help
.NOTPARALLEL:
.PHONY: help build install demo test test-unit test-blackbox fuzz lint clean ci-extra

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  %-15s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

build: ## Build bin/pinwatch
	$(GO) build -ldflags '$(LDFLAGS)' -o bin/pinwatch ./cmd/pinwatch

install: ## Install pinwatch into GOBIN
	$(GO) install -ldflags '$(LDFLAGS)' ./cmd/pinwatch

demo: ## Replay an incident on real local servers, and show what each sink receives
	@$(GO) build -o bin/demo ./tests/demo
	@bin/demo

test: $(TEST_ORDER) ## Run the unit tests, then the black-box tests

test-unit: ## Run the unit tests, with the race detector
	@$(GO) test -race $(TESTFLAGS) $(UNIT_PACKAGES)

# Go's test cache cannot see the binary that these tests build, hence -count=1.
test-blackbox: ## Run the built binary against real Temporal and Kubernetes servers
	@$(GO) test -count=1 -timeout 30m -parallel $(PARALLEL) $(TESTFLAGS) ./tests

fuzz: ## Run each fuzz target for FUZZTIME
	@grep -rHo --include='*_test.go' --exclude-dir=node_modules '^func Fuzz[A-Za-z0-9_]*' . | while IFS=': ' read -r file _ name; do \
		echo "$$name"; \
		$(GO) test -run '^$$' -fuzz "^$$name\$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 10x "$$(dirname "$$file")" || exit; \
	done

# The linter's cache holds absolute paths, so one that is shared with another checkout reports that checkout's files.
lint: ## Run golangci-lint and go vet on all code
	GOLANGCI_LINT_CACHE='$(CURDIR)/bin/lint-cache' $(call tool,golangci-lint) run ./...
	$(GO) vet -tags chdb,compat ./...

clean: ## Remove what was built
	rm -rf bin dist

-include mk/*.mk

ci-extra: $(CI_TARGETS)
