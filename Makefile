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

# A package without tests would be compiled for the race detector all the same.
UNIT_PACKAGES = $(shell $(GO) list -f '{{if or .TestGoFiles .XTestGoFiles}}{{.ImportPath}}{{end}}' ./... | grep -v '/pinwatch/tests')
CI_TARGETS := fuzz
# An embedded ClickHouse, for the log queries.
CHDB := bin/chdb-3.4.0

# $(call tool,NAME) is the path of a program, installed at its pinned version if it is not on PATH.
tool = "$$($(GO) run ./tests/tool $(1))"

# $(call require_tests,FILE,NAMES) fails if FILE names a black-box test that was renamed or deleted.
require_tests = for name in $(2); do \
	grep -q "^func $$name(" tests/*_test.go || { echo "$(1): there is no $$name; rename or replace it there too"; exit 1; }; \
done

.DEFAULT_GOAL := help
.NOTPARALLEL:
.PHONY: help build install demo test test-unit test-quick test-slow test-blackbox check-quick fuzz lint clean ci-extra

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "  %-15s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

build: ## Build bin/pinwatch
	$(GO) build -ldflags '$(LDFLAGS)' -o bin/pinwatch ./cmd/pinwatch

install: ## Install pinwatch into GOBIN
	$(GO) install -ldflags '$(LDFLAGS)' ./cmd/pinwatch

demo: ## Replay an incident on real local servers, and show what each sink receives
	@$(GO) build -o bin/demo ./tests/demo
	@bin/demo

test: test-unit test-quick ## Run the unit tests, then the quick black-box tests

test-unit: ## Run the unit tests, with the race detector
	@$(GO) test -race $(TESTFLAGS) $(UNIT_PACKAGES)

# Go's test cache cannot see the binary that these tests build, hence -count=1.
BLACKBOX_TEST = $(GO) test -count=1 -timeout 30m -parallel $(PARALLEL)
# One tier runs what this matches and the other skips it, so every test is in exactly one.
QUICK_NAMES = $(shell awk '/^Test/ { print $$1 }' tests/quick.txt)
QUICK_TESTS = ^($(subst $() ,|,$(QUICK_NAMES)))$$

test-quick: check-quick ## Run the black-box tests that tests/quick.txt names: each feature once
	@$(BLACKBOX_TEST) -run '$(QUICK_TESTS)' $(TESTFLAGS) ./tests

test-slow: check-quick ## Run all the other black-box tests
	@$(BLACKBOX_TEST) -skip '$(QUICK_TESTS)' $(TESTFLAGS) ./tests

test-blackbox: ## Run both tiers, or some tests of either (TESTFLAGS='-run Drain')
	@$(BLACKBOX_TEST) $(TESTFLAGS) ./tests

check-quick:
	@$(call require_tests,tests/quick.txt,$(QUICK_NAMES))

fuzz: ## Run each fuzz target for FUZZTIME
	@grep -rHo --include='*_test.go' --exclude-dir=node_modules '^func Fuzz[A-Za-z0-9_]*' . | while IFS=': ' read -r file _ name; do \
		echo "$$name"; \
		$(GO) test -run '^$$' -fuzz "^$$name\$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 10x "$$(dirname "$$file")" || exit; \
	done

# The linter's cache holds absolute paths, so one that is shared with another checkout reports that checkout's files.
lint: ## Run golangci-lint and go vet on all code
	GOLANGCI_LINT_CACHE='$(CURDIR)/bin/lint-cache' $(call tool,golangci-lint) run ./...
	$(GO) vet -tags chdb,compat,e2e ./...

clean: ## Remove what was built
	rm -rf bin dist

-include mk/*.mk

ci-extra: $(CI_TARGETS)
