# SPDX-License-Identifier: Apache-2.0
# Two images: `--target run`, the default, has the command and libnccl; `--target toolchain` compiles kernels.

# Debian 12, since the kernel compiler is built from its Rust 1.63.
FROM rust:1.95-bookworm AS base
COPY --from=mambaorg/micromamba:2 /bin/micromamba /usr/local/bin/
# apt's lists stay: the toolchain's recipe finds its mirror in them.
RUN apt-get update \
    && apt-get install -y --no-install-recommends cmake libclang-dev libibverbs-dev
ENV XDG_CACHE_HOME=/opt/cache
WORKDIR /quoit

FROM base AS toolchain
RUN --mount=target=/quoit --mount=type=cache,target=/tmp/target \
    CARGO_TARGET_DIR=/tmp/target cargo xtask toolchain \
    && ln -s /opt/cache/quoit/toolchain-*/cuda /opt/cuda \
    && rustup component add clippy rustfmt
ENV CUDA_LIBRARY_PATH=/opt/cuda

FROM base AS build
RUN --mount=target=/quoit --mount=type=cache,target=/tmp/target \
    CARGO_TARGET_DIR=/tmp/target cargo xtask install --prefix /opt/quoit

FROM debian:12-slim AS run
RUN apt-get update \
    && apt-get install -y --no-install-recommends ibverbs-providers libibverbs1 \
    && rm -r /var/lib/apt/lists/*
COPY --from=build /opt/quoit /usr/local
COPY LICENSE /usr/local/share/doc/quoit/
RUN ldconfig
# NVIDIA's container runtime brings libcuda.
ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 65534:65534
CMD ["quoit", "--help"]
