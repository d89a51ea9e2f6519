.PHONY: test-e2e bench-e2e

# The tests limit how many of them run at once. They build and install all that they need.
E2E_TEST = $(GO) test -count=1 -timeout 60m -tags e2e -parallel 64

test-e2e: ## Run the chart and real worker pods on a real node, in namespaces of its own (Linux; TESTFLAGS='-run Reinstall')
	@$(E2E_TEST) $(TESTFLAGS) ./tests/e2e

bench-e2e: ## Measure an uninstall and a reinstall on a real node, against a plain pod start
	@$(E2E_TEST) -run '^$$' -bench . -benchtime 1x $(TESTFLAGS) ./tests/e2e
