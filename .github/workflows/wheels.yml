name: wheels

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheel:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, ubuntu-24.04-arm, macos-latest, macos-15-intel, windows-latest]
    runs-on: ${{ matrix.os }}
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version-file: .python-version
      - name: Keep build paths out of the wheel
        run: |
          # On Linux the build runs as root in a container.
          python -c "import pathlib; print(f'RUSTFLAGS=--remap-path-prefix={pathlib.Path.home()}=~ --remap-path-prefix=/root=~')" >> "$GITHUB_ENV"
      - uses: PyO3/maturin-action@v1
        with:
          rust-toolchain: "1.100"
          args: --release --locked --out dist
          manylinux: auto
      - name: Check the installed wheel, and that it reproduces the recorded predictions
        run: |
          python -m pip install dist/*.whl pytest hypothesis
          python -m pytest tests/streams/test_storage.py
          ctrs reproduce duffing
      - uses: actions/upload-artifact@v6
        with:
          name: wheel-${{ matrix.os }}
          path: dist

  sdist:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v6
      - uses: PyO3/maturin-action@v1
        with:
          command: sdist
          args: --out dist
      - uses: actions/upload-artifact@v6
        with:
          name: sdist
          path: dist
