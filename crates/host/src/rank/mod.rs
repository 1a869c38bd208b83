// SPDX-License-Identifier: Apache-2.0
//! One rank's state, and what is done with it: joining a job, launching calls, and taking memory back.

pub(crate) mod buffer;
pub(crate) mod call_queue;
pub(crate) mod join;
pub(crate) mod launch;
pub(crate) mod parts;
pub(crate) mod reclaim;
pub(crate) mod request;
pub(crate) mod routing;
