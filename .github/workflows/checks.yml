name: checks
on: [push, pull_request]
permissions:
  contents: read
env:
  # Warnings are denied, and each new Rust brings some.
  RUSTUP_TOOLCHAIN: 1.95.0
  # pip prefers this index's CPU build of PyTorch. The CUDA one would fill most of the runner's disk.
  PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu
jobs:
  checks:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --component clippy,rustfmt
      - run: .ci/run
