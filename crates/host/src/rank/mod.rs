// SPDX-License-Identifier: Apache-2.0
//! One rank's state, and what is done with it: joining a job, launching calls, and taking memory back.

pub(crate) mod buffer;
pub(crate) mod call_queue;
mod comm;
mod copy_pool;
#[cfg(feature = "cudarc")]
mod cudarc_loan;
#[cfg(feature = "cudarc")]
mod cudarc_slices;
mod host_slices;
pub(crate) mod join;
pub(crate) mod launch;
pub(crate) mod lineage;
mod loan;
pub(crate) mod parts;
pub(crate) mod reclaim;
pub(crate) mod request;
pub(crate) mod resources;
pub(crate) mod routing;
pub(crate) mod slice;
pub(crate) mod storage;

pub(crate) use comm::Comm;
