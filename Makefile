# Every target installs what it lacks. Compiled dependencies, Python packages and services live in
# HEADRACE_CACHE, which checkouts share, so a fresh clone builds only Headrace's own crates.

export HEADRACE_CACHE ?= $(HOME)/.cache/headrace

PYTHON := .venv/bin/python
# One profile and the whole workspace every time, so that dependencies are built once.
CARGO := scripts/with-build-cache cargo
EVERYTHING := --release --workspace --locked
SEEDS ?= 10000

.PHONY: help setup dist dist-gpu demo loop test test-install lint bench chaos chaos-sabotage simulate
.NOTPARALLEL:

help: ## list these targets
	@sed -n 's/^\([a-z-]*\):.* ## /\1\t/p' Makefile | expand -t 16

setup: ## build .venv/bin/headrace and the Python package
	@scripts/system-packages build
	@scripts/python-packages base
	@scripts/with-build-cache scripts/install-native

dist: setup ## build wheels of the package and the binary, and an archive, in dist/
	@scripts/system-packages dist
	@scripts/python-packages dist
	@scripts/with-build-cache scripts/dist

dist-gpu: setup ## pack the device tests and the GPU benchmark for a host with no network or Rust
	@scripts/system-packages dist
	@scripts/with-build-cache scripts/dist gpu

# PyTorch takes minutes to install, so it goes beside the build.
demo: ## stream simulated clicks into a DLRM that is trained and served
	@scripts/system-packages build
	@scripts/python-packages base
	@scripts/python-packages torch & $(MAKE) --no-print-directory setup && wait $$!
	@$(PYTHON) -m testbed.demo $(ARGS)

loop: setup ## chart frozen, periodic and continuous training on simulated users
	@scripts/python-packages torch test bench
	@$(PYTHON) -m testbed.loop $(ARGS)

test: setup ## run every Rust and Python test, against real services
	@scripts/system-packages kafka test
	@scripts/python-packages torch test bench
	$(CARGO) test $(EVERYTHING) --no-run
	$(PYTHON) -m testbed.kafka -- $(CARGO) test $(EVERYTHING)
	$(PYTHON) -m pytest --numprocesses 3 --dist loadfile $(ARGS)

test-install: dist ## install from dist/, the checkout and git, and run a job with each
	@scripts/with-build-cache $(PYTHON) -m testbed.install $(ARGS)

lint: ## rustfmt, clippy, ruff and mypy
	@scripts/system-packages build
	@scripts/python-packages base torch test bench
	cargo fmt --all --check
	cargo fmt --check --manifest-path formats/fuzz/Cargo.toml
	cargo fmt --check --manifest-path ingest/fuzz/Cargo.toml
	$(CARGO) clippy $(EVERYTHING) --all-targets --features headrace-ingest/sabotage -- -D warnings
	$(PYTHON) -m ruff check
	$(PYTHON) -m ruff format --check
	$(PYTHON) -m mypy

bench: setup ## measure Headrace beside its peers; ARGS=--help lists the parts
	@scripts/system-packages kafka
	@scripts/python-packages torch test bench tensorflow
	@scripts/with-build-cache scripts/install-native benchmarks
	@$(PYTHON) -m testbed.bench $(ARGS)

chaos: setup ## inject 200 faults under load and audit every row, without and with a join
	@scripts/system-packages kafka
	@scripts/python-packages test
	@$(PYTHON) -m testbed.chaos $(ARGS)
	@$(PYTHON) -m testbed.chaos --join $(ARGS)

chaos-sabotage: setup ## show that the audit fails once dedupe or fencing is off
	@scripts/system-packages kafka
	@scripts/python-packages test
	@scripts/with-build-cache scripts/install-native sabotage
	@$(PYTHON) -m testbed.chaos --sabotage dedupe --faults 40 $(ARGS)
	@$(PYTHON) -m testbed.chaos --sabotage fencing --faults 40 $(ARGS)

simulate: ## run SEEDS seeds of the simulations, on every core
	@scripts/system-packages build
	@scripts/python-packages base
	@scripts/with-build-cache $(PYTHON) -m testbed.simulate $(SEEDS) $(ARGS)
