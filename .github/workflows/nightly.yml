name: nightly
on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:
permissions:
  contents: read
env:
  RUSTUP_TOOLCHAIN: 1.95.0
  SEED: ${{ github.run_id }}
  SHARDS: 2
  OUT: nightly
jobs:
  fuzz:
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
        shard: [1, 2]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: .ci/nightly shard ${{ matrix.shard }}
      - if: always()
        uses: actions/upload-artifact@v4
        with:
          name: shard-${{ matrix.shard }}-on-${{ matrix.runner }}
          path: nightly
  rest:
    needs: fuzz
    if: always()
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - uses: actions/download-artifact@v4
        with:
          pattern: shard-*-on-${{ matrix.runner }}
          merge-multiple: true
          path: nightly
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: .ci/nightly rest
      # Hosted runners differ from night to night, so no pinned baseline would fit them.
      - name: Gate the speed against the last release
        if: always()
        run: |
          tag=$(git describe --tags --abbrev=0) || { echo "::warning::No release yet, so speed was not gated."; exit 0; }
          git worktree add "$RUNNER_TEMP/last" "$tag"
          cargo build --release --locked --manifest-path "$RUNNER_TEMP/last/Cargo.toml"
          target/release/opdiff bench --backend 'cmd:target/release/opdiff worker' \
            --against "cmd:$RUNNER_TEMP/last/target/release/opdiff worker" --max-slowdown 20% \
            --json nightly/gate.json --markdown nightly/gate.md
      - if: always()
        run: cat nightly/*.md >> "$GITHUB_STEP_SUMMARY"
      - if: always()
        uses: actions/upload-artifact@v4
        with:
          name: reports-on-${{ matrix.runner }}
          path: nightly
