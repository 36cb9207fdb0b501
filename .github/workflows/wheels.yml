name: Wheels

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  wheel:
    strategy:
      fail-fast: false
      matrix:
        # Linux and macOS on both x86-64 and ARM. Each builds for itself, and runs what it built.
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15-intel, macos-15, windows-2025]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version-file: .python-version
      - uses: PyO3/maturin-action@v1
        with:
          args: --release --out dist
          manylinux: "2_28"
      - name: Try it on the oldest Python
        run: |
          python -m pip install dist/*.whl
          python tests/smoke.py
      - uses: actions/setup-python@v6
        with:
          python-version: "3.x"
      - name: Try it on the newest Python
        run: |
          python -m pip install dist/*.whl
          python tests/smoke.py
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-${{ matrix.os }}
          path: dist

  sdist:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version-file: .python-version
      - uses: PyO3/maturin-action@v1
        with:
          command: sdist
          args: --out dist
      - name: Build from it, and try that
        run: |
          python -m pip install dist/*.tar.gz
          python tests/smoke.py
      - uses: actions/upload-artifact@v4
        with:
          name: sdist
          path: dist
