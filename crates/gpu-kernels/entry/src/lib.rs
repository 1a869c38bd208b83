// SPDX-License-Identifier: Apache-2.0
//! Turns the list of kernels in `quoit-kernels` into PTX entry points.
#![no_std]
#![feature(register_attr)]
#![register_attr(nvvm_internal)]
#![allow(improper_ctypes_definitions)]

use cuda_std::kernel;
use quoit_kernels::{abi::Launch, arch::Thread, Kernel};

macro_rules! entry_points {
    ($($variant:ident $name:ident $threads:tt $body:expr;)*) => {$(
        #[kernel]
        #[nvvm_internal(maxntidx($threads), minctasm(1))]
        pub unsafe fn $name(launch: Launch) {
            Kernel::$variant.run(Thread::current(), &launch)
        }
    )*};
}

quoit_kernels::with_kernels!(entry_points);
