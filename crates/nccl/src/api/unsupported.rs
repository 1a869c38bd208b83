// SPDX-License-Identifier: Apache-2.0
//! Functions that quoit does not offer. They are exported so that no caller finds those of a real NCCL in the same
//! process, and hands it one of quoit's handles. None looks at its arguments, which the calling convention allows.

use std::ffi::c_int;

use crate::abi::Team;
use crate::export::export;
use crate::failure::{Failure, misuse};
use crate::group;

const DEVICE_API: &str = "it serves NCCL's C++ device headers, and quoit's device API is in Rust";

macro_rules! unsupported {
    ($answer:ty: $($name:ident)*) => {
        export! {$(
            fn $name() -> Result<$answer> {
                Err(refuse(stringify!($name)))
            }
        )*}
    };
}

/// An open group fails too, as it would otherwise run without the call.
fn refuse(function: &str) -> Failure {
    let failure = misuse!("{function} is not supported: {DEVICE_API}");
    group::submit(|| Err(failure.clone())).err().unwrap_or(failure)
}

unsupported! { ():
    ncclDevCommCreate ncclDevCommDestroy ncclGetMultimemDevicePointer
    ncclLsaBarrierCreateRequirement ncclGinBarrierCreateRequirement ncclLLA2ACreateRequirement
    ncclGinOutboxCreateRequirement ncclGinInboxA2ACreateRequirement
    ncclGetCftDeviceLeInfo ncclGetMultimemDeviceLeInfo ncclGetPeerDeviceLeInfo
}

unsupported! { c_int: ncclLLA2ACalcSlots }

unsupported! { Team: ncclTeamCft ncclTeamCftMultimem }
