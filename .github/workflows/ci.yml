name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  make:
    name: make ${{ matrix.targets }}
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        targets: [test lint, test-install]
    env:
      # Under CI=true, tests of other people's data sets fail where those are absent, as here.
      CI: "false"
    steps:
      - uses: actions/checkout@v4
        with:
          # `make test-install` installs from this clone, and Cargo cannot fetch from a shallow one.
          fetch-depth: 0
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: mamba-org/setup-micromamba@v2
      - name: Install Rust
        run: rustup toolchain install 1.95 --profile default && rustup default 1.95
      - name: Allow the tests' namespaces
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - uses: actions/cache@v4
        with:
          path: |
            ~/.cache/headrace/*
            !~/.cache/headrace/python
            ~/.cargo/registry
          key: ${{ matrix.targets }}-${{ hashFiles('Cargo.lock') }}
      - run: make ${{ matrix.targets }}
