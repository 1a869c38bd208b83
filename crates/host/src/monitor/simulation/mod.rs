// SPDX-License-Identifier: Apache-2.0
//! Monitors on the control plane's simulator, in virtual time, over a model of what their kernels and callers do.

mod caller;
mod job;

pub(super) use caller::{Caller, Op, Recovery};
pub(super) use job::{HOLD_TIMEOUT, Job, LIMITS, TIMEOUT, wait_in};
