// SPDX-License-Identifier: Apache-2.0
//! Streams, events, kernels and their launches.

use std::ffi::{CStr, c_char, c_void};

use quoit_cuda_sys::driver::LaunchConfig;
use quoit_kernels::Kernel;
use quoit_kernels::abi::Launch;

use super::state::*;
use crate::rules::refusal::{INVALID_HANDLE, Verdict, fault};
use crate::rules::{Addresses, Kind};

type Parameters = *mut *mut c_void;

/// Has the real driver `make` a handle, which is then the current GPU's.
///
/// # Safety
/// It writes that to `handle`.
unsafe fn make(kind: Kind, handle: *mut u64, make: impl FnOnce() -> Result<(), Failure>) -> Result<(), Failure> {
    let owner = current()?;
    make()?;
    // SAFETY: passed on to the caller.
    state().handles.add(kind, unsafe { *handle }, owner);
    Ok(())
}

/// # Safety
/// The parameters are the function's.
unsafe fn check_launch(function: u64, stream: u64, parameters: Parameters) -> Verdict {
    let state = state();
    let gpu = state.handles.launch(function, stream, CONTEXTS.get())?;
    if !state.built_in_kernels.contains(&function) {
        return Ok(());
    }
    // SAFETY: such a kernel's first parameter is a launch.
    Addresses::of(unsafe { &*(*parameters).cast::<Launch>() }).check(gpu, &state.memory)
}

functions! {
    real;

    fn cuStreamCreate(stream: *mut u64, flags: u32) {
        make(Kind::Stream, stream, || real(stream, flags))
    }

    fn cuStreamCreateWithPriority(stream: *mut u64, flags: u32, priority: i32) {
        make(Kind::Stream, stream, || real(stream, flags, priority))
    }

    fn cuStreamDestroy_v2(stream: u64) {
        state().handles.remove(Kind::Stream, stream)?;
        real(stream)
    }

    fn cuEventCreate(event: *mut u64, flags: u32) {
        make(Kind::Event, event, || real(event, flags))
    }

    fn cuEventDestroy_v2(event: u64) {
        state().handles.remove(Kind::Event, event)?;
        real(event)
    }

    fn cuEventRecord(event: u64, stream: u64) {
        state().handles.record(event, stream, CONTEXTS.get())?;
        real(event, stream)
    }

    fn cuEventElapsedTime(milliseconds: *mut f32, start: u64, end: u64) {
        let owner = |event| state().handles.owner(Kind::Event, event);
        match (owner(start)?, owner(end)?) {
            (first, last) if first == last => real(milliseconds, start, end),
            (first, last) => Ok(fault(INVALID_HANDLE, format!("one event is of {first}, and the other of {last}"))?),
        }
    }

    fn cuModuleLoadData(module: *mut u64, image: *const c_void) {
        make(Kind::Module, module, || real(module, image))
    }

    fn cuModuleGetFunction(function: *mut u64, module: u64, name: *const c_char) {
        let owner = state().handles.owner(Kind::Module, module)?;
        real(function, module, name)?;
        let mut state = state();
        state.handles.add(Kind::Function, *function, owner);
        if Kernel::ALL.iter().any(|kernel| kernel.name().as_bytes() == CStr::from_ptr(name).to_bytes()) {
            state.built_in_kernels.insert(*function);
        }
        Ok(())
    }

    fn cuLaunchKernelEx(config: *const LaunchConfig, function: u64, parameters: Parameters, extra: Parameters) {
        check_launch(function, (*config).stream as u64, parameters)?;
        real(config, function, parameters, extra)
    }

    fn cuLaunchKernel(
        function: u64, grid_x: u32, grid_y: u32, grid_z: u32, x: u32, y: u32, z: u32, shared_bytes: u32, stream: u64,
        parameters: Parameters, extra: Parameters,
    ) {
        check_launch(function, stream, parameters)?;
        real(function, grid_x, grid_y, grid_z, x, y, z, shared_bytes, stream, parameters, extra)
    }
}
