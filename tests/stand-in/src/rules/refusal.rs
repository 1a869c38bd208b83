// SPDX-License-Identifier: Apache-2.0
//! Why a call is refused.

use quoit_cuda_sys::codes::Status;

pub(crate) const INVALID_VALUE: Status = 1;
pub(crate) const INVALID_DEVICE: Status = 101;
pub(crate) const INVALID_CONTEXT: Status = 201;
pub(crate) const PEER_ACCESS_UNSUPPORTED: Status = 217;
pub(crate) const INVALID_HANDLE: Status = 400;

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Refusal {
    pub(crate) status: Status,
    pub(crate) reason: String,
    /// Whether the caller is at fault. Otherwise it has asked for what the machine lacks, which only asking tells.
    pub(crate) is_fault: bool,
}

pub(crate) type Verdict<T = ()> = Result<T, Refusal>;

pub(crate) fn fault<T>(status: Status, reason: impl Into<String>) -> Verdict<T> {
    Err(Refusal { status, reason: reason.into(), is_fault: true })
}

pub(crate) fn lack<T>(status: Status, reason: impl Into<String>) -> Verdict<T> {
    Err(Refusal { status, reason: reason.into(), is_fault: false })
}
