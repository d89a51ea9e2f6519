# What CI runs: a teardown, a change of leader, alerts through an outage, and parallel scans.
RACE_CI_NAMES := UninstallReportsPinnedRunsToEverySinkAndCleansUp ThreeTWDsAndTheirConnectionDeletedTogether \
	DeletionByTheControllerIsReportedWithNoWrite StandbyTakesOverMidTeardownAndNothingIsToldTwice \
	BlockedStdoutReleasesTheTWDAndKeepsItsVersion IncidentThatCameAndWentDuringASinkOutageArrives \
	TwoAddressesOfOneNamespaceGiveOneTargetAndOneAlert DaemonsFirstScanFindsExactlyTheRunsStrandedBeforeItStarted
# The race detector cannot start under these tests' limit on memory.
RACE_UNFIT := TestRunRefusesAHugeConfigUnderAMemoryCap|TestHugeSettingsAreRefusedUnderAMemoryCap

.PHONY: test-race test-race-ci

# Only pinwatch is built with -race, by the harness, which also reads the reports.
RACE_TEST = PINWATCH_TEST_RACE=1 $(GO) test -count=1 -timeout 90m -parallel $(PARALLEL)

test-race: ## Run both tiers of black-box tests on a binary with the race detector; any report fails its test
	@$(RACE_TEST) -skip '^($(RACE_UNFIT))$$' $(TESTFLAGS) ./tests

test-race-ci: ## Run the part of test-race that CI runs
	@$(call require_tests,mk/race.mk,$(RACE_CI_NAMES:%=Test%))
	@$(RACE_TEST) -run '^Test($(subst $() ,|,$(strip $(RACE_CI_NAMES))))$$' $(TESTFLAGS) ./tests
