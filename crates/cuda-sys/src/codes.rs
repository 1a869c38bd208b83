// SPDX-License-Identifier: Apache-2.0
//! The values of `CUresult` that quoit tells apart.
#![allow(missing_docs, reason = "they are named as in `cuda.h`")]

pub type Status = u32;

pub const SUCCESS: Status = 0;
pub const OUT_OF_MEMORY: Status = 2;
pub const STUB_LIBRARY: Status = 34;
pub const NO_DEVICE: Status = 100;
pub const SYMBOL_NOT_FOUND: Status = 302;
pub const NOT_READY: Status = 600;
pub const PEER_ACCESS_ALREADY_ENABLED: Status = 704;
pub const TOO_MANY_PEERS: Status = 711;
pub const LAUNCH_FAILED: Status = 719;
pub const SYSTEM_NOT_READY: Status = 802;
pub const SYSTEM_DRIVER_MISMATCH: Status = 803;
pub const COMPAT_NOT_SUPPORTED_ON_DEVICE: Status = 804;
