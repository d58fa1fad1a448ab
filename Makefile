CARGO ?= cargo
TARGET := $(or $(CARGO_TARGET_DIR),target)
# Set BERTH to run the demo with a binary that is already built.
BERTH ?= $(TARGET)/debug/berth
VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
ARCHIVE := berth-$(VERSION)-$(shell uname -s | tr A-Z a-z)-$(shell uname -m)
CONTRACT_IMAGE := proto/released.binpb
export PATH := $(PATH):$(shell scripts/need)

CLIPPY := $(CARGO) clippy --locked --workspace --all-targets --test kubernetes
PUBLIC_API := $(CLIPPY) --quiet --message-format=json -- -D warnings | berth-python scripts/public_api/check.py

need = @scripts/need $(1) >/dev/null

.PHONY: help demo build released test test-pgbouncer test-kubernetes faults check-deploy bench growth lint contract-image record-api dist

help:
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-17s %s\n", $$1, $$2 }' Makefile

demo: ## Start Berth, schedule the examples, explain the outcome and stop
	$(call need,postgres)
ifeq ($(origin BERTH),file)
	$(CARGO) build --locked --workspace
endif
	@scripts/demo $(BERTH)

# The same selection as the tests, so that dependencies are built once.
build: ## Build the debug binary and the tests
	$(CARGO) build --locked --workspace --bins --tests

released: build ## Build the last release, once, for the upgrade tests
	CARGO=$(CARGO) scripts/build-released

test: build released ## Run every test that needs no Kubernetes
	$(call need,postgres pgbouncer chromium grpcurl python)
	$(CARGO) test --locked --workspace

test-pgbouncer: build released ## Run the end-to-end tests through PgBouncer
	$(call need,postgres pgbouncer chromium grpcurl python)
	BERTH_TEST_PGBOUNCER=1 $(CARGO) test --locked --workspace --test e2e

test-kubernetes: build ## Run the agent against a real API server
	$(call need,postgres)
	deploy/test.sh

faults: ## Inject 1,000 faults, or FAULTS, and check that nothing is lost
	$(call need,postgres)
	$(CARGO) build --locked --release --workspace --bins --test faults
	BERTH_FAULTS=$(or $(FAULTS),1000) $(CARGO) test --locked --release --workspace --test faults -- --nocapture --test-threads=1

check-deploy: build ## Check the Helm chart, compose file and alert rules
	$(call need,postgres)
	deploy/check.sh

bench: ## Race kube-scheduler, then time the service, the engine and its growth; TRACE=DIR adds the production trace and its packing
	$(call need,postgres python)
	$(CARGO) build --locked --release
	berth-python tools/reference/race.py --berth $(TARGET)/release/berth $(if $(TRACE),--trace $(TRACE))
	$(if $(TRACE),berth-python tools/reference/pack.py $(TARGET)/release/berth --config examples/config/gpu.yaml --trace $(TRACE))
	berth-python tools/reference/binds.py --berth $(TARGET)/release/berth
	for scenario in calls storage queues; do \
		$(CARGO) run --locked --release -p berth-tests --example load -- $(TARGET)/release/berth $$scenario || exit; done
	$(CARGO) bench --locked -p berth-engine --bench engine
	$(MAKE) growth

# Memory that is handed back between runs would cost only the large size its page faults.
growth: ## Check that ten times the work costs at most 15 times as much
	MIMALLOC_PURGE_DELAY=-1 $(CARGO) bench --locked -p berth-engine -p berth-manifest --bench growth --no-fail-fast -- $(CASES)

lint: ## Check formatting, lints, unused dependencies and compatibility with the release
	$(call need,buf machete python)
	$(CARGO) fmt --all --check
	scripts/unused-dependencies
	buf lint proto
	buf format --diff --exit-code proto
	buf breaking proto --against $(CONTRACT_IMAGE)
	berth-python python/stubs.py
	berth-python -m ruff check
	berth-python -m mypy
	berth-python -m unittest discover --quiet --start-directory scripts/public_api
	$(CLIPPY) -- -D warnings
	$(PUBLIC_API)

contract-image: ## Record the contract as released, for `make lint` to compare with
	$(call need,buf)
	buf build proto --exclude-source-info -o $(CONTRACT_IMAGE)

record-api: ## Record the public crates' API as released, for `make lint` to compare with
	$(call need,python)
	$(PUBLIC_API) --record

dist: ## Build the release archive in dist/
	$(CARGO) build --locked --release
	rm -rf dist/$(ARCHIVE)
	mkdir -p dist/$(ARCHIVE)/proto
	cp -R $(TARGET)/release/berth README.md LICENSE docs examples deploy dist/$(ARCHIVE)
	cp -R proto/berth dist/$(ARCHIVE)/proto
	tar -C dist -czf dist/$(ARCHIVE).tar.gz $(ARCHIVE)
	rm -rf dist/$(ARCHIVE)
	@echo dist/$(ARCHIVE).tar.gz
