FAST_TESTS = cargo test --workspace --exclude warren-cluster-tests --exclude warren-sim
DEPLOY_TESTS = cargo test --workspace --features deploy --test deploy --profile $(PROFILE) -- --nocapture
LONG_TEST = cargo test --workspace --features faults,soak --profile $(PROFILE) --test
TEST_CRATES = --exclude warren-cluster-tests --exclude warren-sim --exclude warren-fuzz --exclude warren-layers
FUZZ = cluster-tests/fuzz
PROFILE ?= release
TARGET = $(or $(CARGO_TARGET_DIR),target)
# The commit of the last release, and where it is built.
RELEASE = 423ef0d
RELEASE_DIR = $(abspath $(TARGET))/release-$(RELEASE)
RELEASED_WARREN = $(RELEASE_DIR)/$(PROFILE:dev=debug)/warren

.PHONY: help fmt lint check bless cluster-test upgrade-test sim faults soak interop api-comparison fuzz ui-lint ui-test
.PHONY: static package package-test deb deb-test compose-test deploy-test bench bench-time demo

help: ## List these chores
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-14s %s\n", $$1, $$2 }' Makefile

fmt: ## Format the code
	cargo fmt --all

lint: ## Check the format, the layers of modules, the lints and the doc comments
	cargo fmt --all --check
	cargo run --quiet --locked --package warren-layers
	cargo clippy --workspace --all-targets --all-features --locked -- -D warnings
	RUSTDOCFLAGS='-D warnings' cargo doc --workspace --no-deps --locked

check: lint ## Lint, and run the fast tests
	$(FAST_TESTS)

bless: ## Rewrite the snapshots in tests; read the diff afterwards
	UPDATE_EXPECT=1 $(FAST_TESTS)

cluster-test: ## Kill, freeze and restart real nodes under real clients
	cargo test --package warren-cluster-tests

upgrade-test: $(RELEASED_WARREN) ## Upgrade a cluster of the last release under load; needs the git history
	RELEASED_WARREN=$< cargo test --workspace --features upgrade --profile $(PROFILE) --test upgrade -- --nocapture --test-threads 1
	cargo test --workspace --features upgrade --profile $(PROFILE) --test cluster formats::

# The release shares this build's dependencies. Its own crates would share file names with this build's too, and pass for
# them, but cargo names them apart when they are compiled through a wrapper.
$(RELEASED_WARREN):
	mkdir -p $(RELEASE_DIR)/source
	git archive --output $(RELEASE_DIR)/source.tar $(RELEASE)
	tar -xf $(RELEASE_DIR)/source.tar -C $(RELEASE_DIR)/source
	RUSTC_WORKSPACE_WRAPPER=env CARGO_BUILD_BUILD_DIR=$(abspath $(TARGET)) CARGO_INCREMENTAL=0 cargo build --locked --workspace \
		--bin warren --profile $(PROFILE) --manifest-path $(RELEASE_DIR)/source/Cargo.toml --target-dir $(RELEASE_DIR)

sim: PROFILE = dev
sim: ## Simulate clusters under faults; SEED=7 replays one seed, and SEED=1-99 PROFILE=sim tries many
ifdef SEED
	cargo build --workspace --bin warren-sim --profile $(PROFILE)
	$(TARGET)/$(PROFILE:dev=debug)/warren-sim $(SEED)
else
	cargo test --workspace --test sim -- --ignored --nocapture
endif

faults: ## Cut real nodes apart in network namespaces; takes MINUTES, SEED, NODES and ROUND; needs iproute2 and nftables
	$(LONG_TEST) faults

soak: ## See that memory, files, threads and disk stay flat under a mixed load; takes MINUTES, which is 30
	$(LONG_TEST) soak

interop: ## Run other languages' clients against three nodes; cluster-tests/interop/run says what to install
	cargo build --locked --workspace --bin warren
	cluster-tests/interop/run $(TARGET)/debug/warren $(CLIENTS)

api-comparison: ## List what differs from RabbitMQ's management API and is not in the manual; needs micromamba and pika
	cargo build --locked --workspace --bin warren
	cluster-tests/api-comparison/run $(TARGET)/debug/warren $(TARGET)/tmp/rabbitmq

ui-lint: ## Lint and type-check the console; docs/internals/testing.md says what to install
	cluster-tests/ui/lint

ui-test: ## Drive the console in Chromium against three nodes
	cargo build --locked --workspace --bin warren
	WARREN=$(TARGET)/debug/warren $(or $(PYTHON),python3) -B -m pytest --quiet -p no:cacheprovider cluster-tests/ui

fuzz: ## Fuzz each target in cluster-tests/fuzz/, or only TARGET, for MINUTES=10; needs cargo-fuzz and a C++ compiler
	for target in $(if $(filter command,$(origin TARGET)),$(TARGET),$$(cargo fuzz list --fuzz-dir $(FUZZ))); do \
		mkdir -p $(FUZZ)/corpus/$$target && head -c 24576 /dev/urandom | split -b 1024 - $(FUZZ)/corpus/$$target/random- && \
		CARGO_PROFILE_DEV_OPT_LEVEL=$(or $(OPT_LEVEL),1) cargo fuzz run --fuzz-dir $(FUZZ) --dev --sanitizer none --codegen-units 256 $$target -- \
			-max_total_time=$$((60 * $(or $(MINUTES),10))) -max_len=2048 -len_control=0 -timeout=120 -print_final_stats=1 || exit; \
	done

static: ## Build deploy/warren, which needs no libraries, for the image; PROFILE=dev is quicker
	cargo rustc --locked --profile $(PROFILE) --package warrenmq --bin warren -- -C target-feature=+crt-static -C strip=symbols
	cp $(TARGET)/$(PROFILE:dev=debug)/warren deploy/warren

package: deb ## Build the .deb in target/debian, and the crates in target/package
	cargo package --locked --workspace --allow-dirty $(TEST_CRATES)

package-test: package deb-test ## Build both, and try the .deb

deb: static
	deploy/debian/build deploy/warren $(TARGET)/debian

deb-test: deb ## Install the .deb on this machine, use it, and purge it; needs root
	deploy/debian/test $(TARGET)/debian/warren_*.deb

compose-test: static ## Put the compose file through faults and scaling, under load; needs Docker with Compose v2
	$(DEPLOY_TESTS) compose::

deploy-test: ## Try the other files in deploy/; needs haproxy, promtool and systemd-analyze
	$(DEPLOY_TESTS) --skip compose::

bench: ## Measure Warren beside RabbitMQ, and draw docs/reference/performance.svg; ARGS=--help has more; needs micromamba
	TMPDIR=$${TMPDIR:-/var/tmp} cargo bench --package warren-cluster-tests --bench compare -- $(ARGS)

bench-time: ## Measure a million delayed and a million expiring messages
	cargo bench --package warren-cluster-tests --bench time

demo: ## Run three nodes on this machine, until Ctrl-C
	cargo run --release -- local
