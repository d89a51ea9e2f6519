# For example: make bench ONLY=scan,latency SCALE=0.1
ONLY  ?=
SCALE ?= 1

.PHONY: bench

bench: ## Measure pinwatch against its targets on real servers (ONLY=rows, SCALE=0.1 for a quick try)
	@$(GO) build -o bin/bench ./tests/bench
	@bin/bench -only '$(ONLY)' -scale '$(SCALE)'
