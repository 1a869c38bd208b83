// SPDX-License-Identifier: Apache-2.0
//! Kernels for calls that last only microseconds, among a few ranks. They keep their data in registers, and are short,
//! since fetching instructions takes most of their time.

mod fused;
mod ll128;
mod messages;
mod one_shot;

pub(crate) use fused::fused;
pub(crate) use ll128::ll128;
pub(crate) use messages::{small_all_to_all_v, small_messages};
pub(crate) use one_shot::{small, small_all_reduce};
