name: GPU

# Never for a pull request, whose code would then run on the project's own machine.
on:
  push:
    branches: [main]
  workflow_dispatch:

permissions:
  contents: read

# Two runs on one GPU would spoil each other's times.
concurrency: gpu

jobs:
  tests-and-speed:
    # It needs an H200 with a driver for CUDA 13, Rust, micromamba and pip.
    runs-on: [self-hosted, linux, x64, gpu]
    timeout-minutes: 90
    env:
      # The stored ratios are for ranks that share one GPU.
      CUDA_VISIBLE_DEVICES: "0"
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Fetch ptxas and NCCL
        run: |
          toolchain=$(cargo xtask toolchain --cuda-only)
          echo "CUDA_LIBRARY_PATH=$toolchain/cuda" >>"$GITHUB_ENV"
          python3 -m pip install --no-deps --target "$RUNNER_TEMP/nccl" nvidia-nccl-cu13==2.32.7
      - name: Test on every GPU
        run: env --unset=CUDA_VISIBLE_DEVICES cargo test --locked --features cuda
      - name: Measure
        run: >-
          tests/with-mps cargo xtask report --gpu
          saved --measure processes,threads --against "$RUNNER_TEMP/nccl/nvidia/nccl/lib/libnccl.so.2"
      - name: Measure PyTorch steps
        run: |
          python3 -m pip install --target "$RUNNER_TEMP/torch" torch==2.11.0
          cargo xtask install --prefix "$RUNNER_TEMP/quoit"
          nccl=$RUNNER_TEMP/nccl/nvidia/nccl/lib/libnccl.so.2
          steps() {
            PYTHONPATH=$RUNNER_TEMP/torch tests/with-mps tests/steps/steps.py --json saved/steps.jsonl "$@" \
              -c nccl-16 "$nccl" NCCL_MAX_CTAS=16 -c nccl-8 "$nccl" NCCL_MAX_CTAS=8 -c quoit "$RUNNER_TEMP/quoit/lib/libnccl.so.2"
          }
          steps --processes 2 -c nccl-32 "$nccl" NCCL_MIN_CTAS=32 NCCL_MAX_CTAS=32
          steps --processes 4 --steps 5
      - name: Compare with the stored ratios
        run: cargo xtask speed saved/{processes,threads,steps}.jsonl
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: speed
          path: saved
