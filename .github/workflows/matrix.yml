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
        part: [tests, lint, boundaries, across, types]
    steps:
      - uses: actions/checkout@v7
      - uses: astral-sh/setup-uv@v10.0.1
      - run: uv python install --default 3.15 && uv python install 3.8 3.10 3.11
      - run: .ci/run ${{ matrix.part }}

  cells:
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2, 3, 4]
    steps:
      - uses: actions/checkout@v7
      - uses: astral-sh/setup-uv@v10.0.1
      - run: uv python install 3.8 3.10 3.11 3.15
      - run: uvx --python 3.15 --from ".[matrix]" compat matrix run --shard ${{ matrix.shard }}/4 --output results
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: shard-${{ matrix.shard }}
          path: results

  report:
    needs: cells
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
      - uses: astral-sh/setup-uv@v10.0.1
      - uses: actions/download-artifact@v8
        with:
          path: shards
      - run: uvx --python 3.15 --from ".[matrix]" compat matrix report shards --output report
      - if: ${{ !cancelled() }}
        run: cat report/summary.md >> "$GITHUB_STEP_SUMMARY"
