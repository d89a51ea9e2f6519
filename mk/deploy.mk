CHART     := deploy/helm/pinwatch
PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64
CHDB      := bin/chdb-3.4.0

CI_TARGETS += lint-deploy test-queries
.PHONY: generate dist lint-deploy test-queries

generate: ## Rebuild the dashboard, the chart's copies of it and of the rules, and the plain manifests
	$(GO) run ./deploy/grafana >deploy/grafana/dashboard.json
	cp deploy/grafana/dashboard.json deploy/prometheus/rules.yaml $(CHART)/files/
	$(call tool,helm) template pinwatch $(CHART) --namespace pinwatch --values deploy/manifests/values.yaml >deploy/manifests/pinwatch.yaml

dist: ## Build release archives with checksums into dist/
	deploy/dist.sh '$(VERSION)' $(PLATFORMS)

lint-deploy: ## Lint the chart and the GitHub workflow
	$(call tool,helm) lint --strict $(CHART) --values deploy/manifests/values.yaml
	$(call tool,actionlint)

test-queries: $(CHDB) ## Run the log queries in ClickHouse on the daemon's output (needs Node.js)
	NODE_PATH='$(CURDIR)/$(CHDB)/node_modules' $(GO) test -count=1 -tags chdb $(TESTFLAGS) ./tests/queries

$(CHDB):
	npm install --silent --no-save --no-audit --no-fund --ignore-scripts --prefix $@.part chdb@$(CHDB:bin/chdb-%=%)
	mv $@.part $@
