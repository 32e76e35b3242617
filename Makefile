FAST_TESTS = cargo test --workspace --exclude warren-cluster-tests

.PHONY: help fmt lint check bless cluster-test interop bench demo

help: ## List these chores
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-13s %s\n", $$1, $$2 }' Makefile

fmt: ## Format the code
	cargo fmt --all

lint: ## Check the format, the lints and the doc comments
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --locked -- -D warnings
	RUSTDOCFLAGS='-D warnings' cargo doc --workspace --no-deps --locked

check: lint ## Lint, and run the fast tests
	$(FAST_TESTS)

bless: ## Rewrite the snapshots in tests; read the diff afterwards
	UPDATE_EXPECT=1 $(FAST_TESTS)

cluster-test: ## Kill, freeze and restart real nodes under real clients
	cargo test --package warren-cluster-tests

interop: ## Run other languages' clients against three nodes; cluster-tests/interop/run says what to install
	cargo build --locked --bin warren
	cluster-tests/interop/run $(or $(CARGO_TARGET_DIR),target)/debug/warren $(CLIENTS)

bench: ## Measure a million delayed and a million expiring messages
	cargo bench --package warren-cluster-tests --bench time

demo: ## Run three nodes on this machine, until Ctrl-C
	cargo run --release -- local
