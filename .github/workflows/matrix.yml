name: matrix

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

env:
  UV_TORCH_BACKEND: cpu
  OMP_NUM_THREADS: "1"

jobs:
  checks:
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        part: [tests, lint, boundaries, across]
    steps:
      - uses: actions/checkout@v5
      - uses: astral-sh/setup-uv@v7
      - run: uv python install --default 3.11 && uv python install 3.8 3.13
      - run: .ci/run ${{ matrix.part }}

  cells:
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2, 3, 4]
    steps:
      - uses: actions/checkout@v5
      - uses: astral-sh/setup-uv@v7
      - run: uv python install 3.8 3.11 3.13
      - run: uvx --python 3.11 --from ".[matrix]" compat matrix run --shard ${{ matrix.shard }}/4 --output results
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: shard-${{ matrix.shard }}
          path: results

  report:
    needs: cells
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
      - uses: astral-sh/setup-uv@v7
      - uses: actions/download-artifact@v5
        with:
          path: shards
      - run: uvx --python 3.11 --from ".[matrix]" compat matrix report shards --output report
      - if: ${{ !cancelled() }}
        run: cat report/summary.md >> "$GITHUB_STEP_SUMMARY"
