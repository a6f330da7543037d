MODULES := . cmd/sluice examples integration
GOLANGCI_LINT ?= go run github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0
WITH_KAFKA := go run ./integration/cmd/withkafka --
WITH_POSTGRES := go run ./integration/cmd/withpostgres --
OLDEST_KAFKA := 2.8.2
SHORT_TIMERS := offsets.retention.minutes=1 offsets.retention.check.interval.ms=1000 log.retention.ms=5000 \
	log.retention.check.interval.ms=1000 log.roll.ms=1000 log.cleaner.backoff.ms=1000

.PHONY: help test test-race test-engine integration compat compat-short lint check fuzz bench compare chaos postgres simulate simulate-short mutants

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "%-14s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

# Without these the compiler would collect garbage for a sixth of its time, and each test process sleep for a second as it ends.
check lint test integration compat-short mutants: export GOGC ?= 400
test integration compat-short: export GORACE ?= atexit_sleep_ms=0

# The engine starts no goroutine, nor do its tests, so the race detector would only slow them down.
# They never wait, so they fill the time that the others leave idle.
# The longest package goes first, beside others that wait. Vet is left to check.
test: ## Run every test that needs only Go, with the race detector wherever goroutines run
	@$(MAKE) --no-print-directory -j 2 test-race test-engine

test-race:
	go test -race -vet off -p 4 ./parallel $$(go list work | grep -v /internal/engine)

test-engine:
	nice go test -vet off ./internal/engine/...

integration: ## Run the tests on real Kafka and PostgreSQL
	$(WITH_KAFKA) $(WITH_POSTGRES) go test -race -vet off -count 1 -p 3 -parallel 4 -timeout 15m -tags integration ./integration/... ./examples/... ./cmd/sluice/...

compat compat-short: export KAFKA_BROKERS :=

compat: ## Run those tests on older Kafka; then MirrorMaker 2, commits over 1 MiB, expiry, tiered storage, an upgrade and a rollback
	for v in 3.9.1 $(OLDEST_KAFKA); do SLUICE_KAFKA_VERSION=$$v $(MAKE) integration || exit 1; done
	go test -count 1 -timeout 15m -tags integration ./integration/realkafka -long -run 'MirrorMaker|LeaderChange|OutgrowOneBatch|ProduceQuota|WhatExpires|TieredStorage' -parallel 1
	go run ./integration/cmd/withkafka $(SHORT_TIMERS:%=-set %) -- go test -count 1 -tags integration ./cmd/sluice -long -run BrokersTimers
	go test -count 1 -timeout 15m -tags integration ./integration/chaos -releases -run 'UpgradeAndRollback|OlderRelease'

compat-short: ## Run a minute of tests on the oldest Kafka
	SLUICE_KAFKA_VERSION=$(OLDEST_KAFKA) go test -race -vet off -count 1 -parallel 4 -timeout 5m -tags integration ./integration/realkafka \
		-run 'JoinAndLeave|FullCompletedSet|ParkedKey|MissingTopic|Lookback|GroupIsDown|CopiedCommit'

lint: ## Run golangci-lint on all code
	for m in $(MODULES); do (cd $$m && $(GOLANGCI_LINT) run --build-tags integration ./...) || exit 1; done

check: ## Build and vet each module alone, and check its go.mod
	for m in $(MODULES); do (cd $$m && export GOWORK=off && go build -o /dev/null ./... && go vet -tags integration ./... && go mod tidy -diff) || exit 1; done

fuzz: ## Fuzz the metadata decoder for a minute
	go test ./commit -run '^$$' -fuzz FuzzDecode -fuzztime 1m

bench: ## Measure speed and memory against the targets, on kfake (11 minutes); ONLY=w2,cost picks some
	go run ./integration/bench -run "$(ONLY)"

compare: ## Compare with other consumers on real Kafka, and rewrite docs/comparison.md (26 minutes); ONLY=w2,w13 picks some
	go run ./integration/compare -run "$(ONLY)"

chaos: ## Run every fault on three real brokers (25 minutes); ONLY=kill/eager/txn picks some
	mkdir -p chaos-logs
	go test -v -timeout 90m -tags integration -artifacts -outputdir $(CURDIR)/chaos-logs -run 'TestFaults/$(ONLY)' ./integration/chaos -full
	$(if $(ONLY),,go test -v -count 1 -tags integration -run TestScheduler ./integration/chaos -scheduler)
	$(if $(ONLY),,go test -v -count 1 -timeout 30m -tags integration -run TestMembersThatDie ./integration/chaos -crashes)

postgres: ## Start a throwaway PostgreSQL and print its DATABASE_URL
	go run ./integration/cmd/withpostgres

simulate: ## Run the engine's simulation on many more histories, from a random seed, and on more of the grid of outages
	go test ./internal/engine -run Simulated -timeout 2h -rapid.seed 0 -rapid.checks 3000 -rapid.shrinktime 30s
	go test ./internal/engine -run Grid -grid -timeout 1h

simulate-short: ## Run half a minute of histories that make test does not have
	go test -vet off ./internal/engine -run Simulated -rapid.seed 1000003 -rapid.checks 60 -rapid.shrinktime 10s

mutants: ## Plant known bugs one at a time, and fail if the tests miss one; ONLY=regexp picks some by area/name
	go run ./internal/testtools/mutants -only "$$ONLY"
