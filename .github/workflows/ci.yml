name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  checks:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    container:
      # Pinned, since each release of clippy brings new warnings.
      image: rust:1.95-bookworm
      # The checks make network and mount namespaces, capture packets and filter system calls.
      options: --privileged
    steps:
      - uses: actions/checkout@v4
      - run: rustup component add clippy rustfmt
      - run: .ci/run

  oldest-rust:
    runs-on: ubuntu-latest
    timeout-minutes: 10
    container: rust:1.88-bookworm
    steps:
      - uses: actions/checkout@v4
      - run: rustup target add aarch64-unknown-linux-gnu
      - run: cargo build --locked -p rdma-msg --features tokio
      - run: cargo check --locked -p rdma-msg --features tokio --target aarch64-unknown-linux-gnu
