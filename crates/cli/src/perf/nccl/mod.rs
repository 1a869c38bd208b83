// SPDX-License-Identifier: Apache-2.0
//! NCCL, loaded at run time.

mod api;
mod calls;
mod comm;

pub(super) use api::Api;
pub(super) use comm::Comm;
