// SPDX-License-Identifier: Apache-2.0
//! Puts a function of the stand-in's in place of each of the driver's that names a GPU, or makes something on one.

mod devices;
mod memory;
mod state;
mod streams;

use std::mem;
use std::sync::Mutex;

use quoit_cuda_sys::Address;

use self::state::{STATE, State, state};
use crate::machine::Machine;
use crate::rules::Memory;

/// These work alike for all GPUs, or may mix them.
const PASSED_ON: &str = "\
    cuInit cuDriverGetVersion cuGetErrorString cuThreadExchangeStreamCaptureMode cuCtxGetStreamPriorityRange \
    cuStreamGetId cuStreamQuery cuStreamSynchronize cuStreamWaitEvent cuStreamWaitValue32_v2 cuStreamWriteValue32_v2 \
    cuEventQuery cuFuncGetAttribute cuFlushGPUDirectRDMAWrites \
    cuStreamBeginCapture_v2 cuStreamEndCapture cuStreamGetCaptureInfo_v2 cuUserObjectCreate cuUserObjectRelease \
    cuGraphAddDependencies cuGraphAddEventRecordNode cuGraphDestroy cuGraphExecDestroy cuGraphInstantiateWithFlags \
    cuGraphInstantiate_v2 cuGraphLaunch cuGraphRemoveDependencies cuGraphRetainUserObject cuGraphUpload \
    cuMemAddressFree cuMemAddressReserve cuMemGetAddressRange_v2 cuMemGetHandleForAddressRange cuMemGetInfo_v2 \
    cuMemPoolTrimTo cuMemRelease \
    cuMemFreeHost cuMemHostAlloc cuMemHostGetDevicePointer_v2 cuMemHostRegister_v2 cuMemHostUnregister";

/// Shows the process's first GPU as `machine`, from now on.
///
/// # Panics
/// If the process has used the driver, or has a stand-in already.
pub fn install(machine: Machine) {
    let (handles, built_in_kernels, faults) = Default::default();
    let state = State { machine, handles, memory: Memory::new(machine), built_in_kernels, faults };
    // SAFETY: each function is declared as in `cuda.h`, and keeps to its manual.
    let is_first = STATE.set(Mutex::new(state)).is_ok() && unsafe { quoit_cuda_sys::interpose(stand_in) };
    assert!(is_first, "the stand-in must come before the process's first call of the driver");
}

/// Says of each call since the last time that broke a rule, which it was and why.
pub fn take_faults() -> Vec<String> {
    STATE.get().map(|_| mem::take(&mut state().faults)).unwrap_or_default()
}

/// A function that has no rule is missing, so that none is ever given a GPU that the real driver lacks. So is all of NVML.
fn stand_in(name: &str, real: Address) -> Result<Address, String> {
    let own = [devices::stand_in, memory::stand_in, streams::stand_in].iter().find_map(|find| find(name, real));
    own.or_else(|| PASSED_ON.split(' ').any(|passed| passed == name).then_some(real))
        .ok_or_else(|| format!("the stand-in has no rule for {name}"))
}
