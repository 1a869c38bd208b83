name: Wheels

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { arch: x86_64, runner: ubuntu-24.04 }
          - { arch: aarch64, runner: ubuntu-24.04-arm }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    # glibc 2.28, as for PyTorch's own wheels.
    container: quay.io/pypa/manylinux_2_28_${{ matrix.arch }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
      - uses: dtolnay/rust-toolchain@1.95.0
      # For the feature `ib`.
      - run: dnf install -y clang-devel cmake libnl3-devel rdma-core-devel
      - run: echo /opt/python/cp312-cp312/bin >>"$GITHUB_PATH"
      # This fails where the build would only warn, and leave out the machine code.
      - run: cargo xtask toolchain --cuda-only
      - run: cargo xtask wheel --out dist
      - name: Check the tag with auditwheel
        run: auditwheel repair --plat manylinux_2_28_${{ matrix.arch }} --only-plat --wheel-dir "$RUNNER_TEMP" dist/*.whl
      - name: Try the wheel on the oldest CPython, and on a recent one
        run: |
          tests/packages/wheel dist/*.whl /opt/python/cp310-cp310/bin/python
          tests/packages/wheel dist/*.whl /opt/python/cp314-cp314/bin/python
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-${{ matrix.arch }}
          path: dist/*.whl
          if-no-files-found: error
