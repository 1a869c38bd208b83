// SPDX-License-Identifier: Apache-2.0
//! Turns the list of kernels in `quoit-kernels` into PTX entry points.
#![no_std]
#![feature(register_attr)]
#![register_attr(nvvm_internal)]
#![allow(improper_ctypes_definitions, non_snake_case)]

use cuda_std::kernel;
use quoit_kernels::{abi::Launch, arch::Thread, bodies, Kernel};

macro_rules! entry_points {
    ($($variant:ident $name:ident $threads:tt $body:expr $(, $second:ty)?;)*) => {$(
        #[kernel]
        #[nvvm_internal(maxntidx($threads), minctasm(1))]
        pub unsafe fn $name(launch: Launch $(, second: $second)?) {
            // The others are left empty, to keep the build small. The host never loads them.
            const IS_BUILT: bool = !cfg!(feature = "through-host") || Kernel::$variant.runs_through_host();
            if IS_BUILT {
                bodies::$name(Thread::current(), &launch $(, &second as &$second)?)
            }
        }
    )*};
}

quoit_kernels::with_kernels!(entry_points);
