# Runs each cell of matrix.yaml on each of its runners, then compares the cells with one another.
name: matrix

on:
  pull_request:
  workflow_dispatch:
  schedule:
    - cron: "17 4 * * 1"

permissions:
  contents: read

env:
  # Where the runners get compat, such as git+https://HOST/PATH@COMMIT. It is on no index, so a bare name is unsafe.
  COMPAT_SOURCE: SOURCE_OF_COMPAT
  UV_TORCH_BACKEND: cpu

defaults:
  run:
    shell: bash

jobs:
  list:
    runs-on: ubuntu-latest
    outputs:
      jobs: ${{ steps.list.outputs.jobs }}
    steps:
      - uses: actions/checkout@v7
      - uses: astral-sh/setup-uv@v10.0.1
      - id: list
        run: |
          jobs="$(uvx --python 3.15 --from "transformers-compat[matrix] @ ${COMPAT_SOURCE:?}" compat matrix list --github)"
          echo "jobs=$jobs" >> "$GITHUB_OUTPUT"

  cell:
    needs: list
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.list.outputs.jobs) }}
    name: ${{ matrix.id }} on ${{ matrix.os }}
    runs-on: ${{ matrix.os }}
    env:
      CELL: ${{ matrix.id }}
      CELL_PYTHON: ${{ matrix.python }}
    steps:
      - uses: actions/checkout@v7
      - uses: astral-sh/setup-uv@v10.0.1
      - run: uv python install "$CELL_PYTHON"
      - run: uvx --python 3.15 --from "transformers-compat[matrix] @ ${COMPAT_SOURCE:?}" compat matrix run --only "$CELL" --output matrix-results
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: ${{ matrix.id }}-${{ matrix.os }}
          path: matrix-results

  report:
    needs: cell
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    steps:
      - uses: astral-sh/setup-uv@v10.0.1
      - uses: actions/download-artifact@v8
        with:
          path: cells
      - run: uvx --python 3.15 --from "transformers-compat[matrix] @ ${COMPAT_SOURCE:?}" compat matrix report cells --output report
      - if: ${{ !cancelled() }}
        run: cat report/summary.md >> "$GITHUB_STEP_SUMMARY"
