name: upstream

on:
  schedule:
    - cron: "23 5 * * 1"
  workflow_dispatch:

permissions:
  contents: read

env:
  UV_TORCH_BACKEND: cpu
  OMP_NUM_THREADS: "1"

jobs:
  newest:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
      - uses: astral-sh/setup-uv@v10.0.1
      - run: uv python install 3.15
      - run: uvx --python 3.15 --from ".[matrix]" compat matrix run --file tests/upstream.yaml --output results
      - if: ${{ !cancelled() }}
        run: cat results/summary.md >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: results
          path: results
