// SPDX-License-Identifier: Apache-2.0
//! What the functions share, and how each is declared.
//!
//! No lock is held while the real driver runs, as it may wait for another thread's launch. So a handle or an address is
//! noted after the driver has made it, and forgotten before the driver can give it to somebody else.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use quoit_cuda_sys::codes::{SUCCESS, Status};

use crate::machine::{Gpu, Machine};
use crate::rules::refusal::{INVALID_DEVICE, Refusal, Verdict, fault};
use crate::rules::{Contexts, Handles, Memory};

/// The ordinal of the real GPU.
pub(super) const REAL_GPU: i32 = 0;

pub(super) struct State {
    pub(super) machine: Machine,
    pub(super) handles: Handles,
    pub(super) memory: Memory,
    /// The functions whose first parameter is a `Launch`.
    pub(super) built_in_kernels: BTreeSet<u64>,
    pub(super) faults: Vec<String>,
}

pub(super) static STATE: OnceLock<Mutex<State>> = OnceLock::new();

thread_local!(pub(super) static CONTEXTS: Cell<Contexts> = const { Cell::new(Contexts::NONE) });

pub(super) fn state() -> MutexGuard<'static, State> {
    STATE.get().expect("the stand-in is installed").lock().unwrap_or_else(PoisonError::into_inner)
}

pub(super) fn machine() -> Machine {
    state().machine
}

/// A device's handle is its ordinal.
pub(super) fn gpu(device: i32) -> Verdict<Gpu> {
    let found = usize::try_from(device).ok().and_then(|ordinal| machine().visible().nth(ordinal));
    found.map_or_else(|| fault(INVALID_DEVICE, format!("the process sees no device {device}")), Ok)
}

pub(super) fn device(gpu: Gpu) -> i32 {
    machine().ordinal(gpu).expect("the process has nothing of a GPU that it cannot see")
}

pub(super) fn current() -> Verdict<Gpu> {
    CONTEXTS.get().current()
}

pub(super) enum Failure {
    Real(Status),
    Refused(Refusal),
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Failure {
        Failure::Refused(refusal)
    }
}

pub(super) fn conclude(function: &str, outcome: Result<(), Failure>) -> Status {
    match outcome {
        Ok(()) => SUCCESS,
        Err(Failure::Real(status)) => status,
        Err(Failure::Refused(Refusal { status, reason, is_fault })) => {
            // quoit does without what it is refused where it can, so the status alone might fail no test.
            if is_fault {
                let message = format!("the stand-in refused {function}: {reason}");
                eprintln!("{message}");
                state().faults.push(message);
            }
            status
        }
    }
}

/// Declares functions of the driver, and `stand_in`, which returns the one of a name. Each body can call the real function
/// as `$real`, and is unsafe: its pointers are as CUDA's manual says. Handles are integers here.
macro_rules! functions {
    ($real:ident; $(fn $name:ident($($argument:ident: $type:ty),* $(,)?) $body:block)*) => {
        pub(super) fn stand_in(name: &str, real: quoit_cuda_sys::Address) -> Option<quoit_cuda_sys::Address> {
            use quoit_cuda_sys::Address;
            use quoit_cuda_sys::codes::{SUCCESS, Status};
            use $crate::driver::state::{Failure, conclude};

            $(if name == stringify!($name) {
                type Function = unsafe extern "C" fn($($type),*) -> Status;
                static REAL: std::sync::OnceLock<Function> = std::sync::OnceLock::new();

                #[allow(non_snake_case, unused_unsafe, unused_variables, clippy::redundant_closure_call)]
                unsafe extern "C" fn $name($($argument: $type),*) -> Status {
                    // SAFETY: each body passes on its caller's arguments, or their like.
                    let $real = |$($argument: $type),*| match unsafe { REAL.wait()($($argument),*) } {
                        SUCCESS => Ok(()),
                        status => Err(Failure::Real(status)),
                    };
                    // SAFETY: the caller answers for the pointers.
                    conclude(stringify!($name), (|| unsafe { $body })())
                }

                // SAFETY: it is declared as in `cuda.h`.
                REAL.get_or_init(|| unsafe { real.function() });
                // SAFETY: it is a function.
                return Some(unsafe { Address::of::<Function>($name) });
            })*
            None
        }
    };
}

pub(super) use functions;
