// SPDX-License-Identifier: Apache-2.0
//! The exported functions, by topic. `include/nccl.h` says what each does.

mod calls;
mod children;
mod ending;
mod library;
mod memory;
mod one_sided;
mod operators;
mod parameters;
mod queries;
mod start_up;
mod unsupported;
