// SPDX-License-Identifier: Apache-2.0
//! The suite's own kernels, for both devices. Each needs its [`Arguments`] to be live and its windows large enough.
#![no_std]
#![cfg_attr(target_os = "cuda", feature(register_attr), register_attr(nvvm_internal))]
#![allow(missing_docs, improper_ctypes_definitions, clippy::missing_safety_doc)]

mod common;
pub mod faults;
pub mod host;
mod multicast;
pub mod proxy;
mod tour;

pub use common::*;
use quoit_kernels::{Aborted, Context, Thread};

macro_rules! kernels {
    ($($variant:ident $name:ident $body:path;)*) => {
        #[derive(Clone, Copy, Debug)]
        pub enum Kernel {
            $($variant,)*
        }

        impl Kernel {
            pub const ALL: &'static [Kernel] = &[$(Kernel::$variant,)*];

            /// Its name in the PTX.
            pub fn name(self) -> &'static str {
                match self {
                    $(Kernel::$variant => stringify!($name),)*
                }
            }

            #[inline(always)]
            pub unsafe fn run(self, thread: Thread, arguments: &Arguments) -> Result<(), Aborted> {
                let context = Context::new(thread, &arguments.comm)?;
                match self {
                    $(Kernel::$variant => $body(context, thread, arguments),)*
                }
            }
        }

        $(
            #[cfg(target_os = "cuda")]
            #[cuda_std::kernel]
            #[nvvm_internal(maxntidx(256), minctasm(1))]
            pub unsafe fn $name(arguments: Arguments) {
                let _ = Kernel::$variant.run(Thread::current(), &arguments);
            }
        )*
    };
}

kernels! {
    Teams test_teams host::teams;
    Sum test_sum host::sum;
    Ring test_ring host::ring;
    Barrier test_barrier host::barrier;
    Packets test_packets host::packets;
    Reduce test_reduce host::reduce;
    ReduceToOne test_reduce_to_one host::reduce_to_one;
    Multicast test_multicast multicast::all_reduce;
    Tour test_tour tour::tour;
    Stall test_stall faults::stall;
    Misuse test_misuse faults::misuse;
    ProxyRing test_proxy_ring proxy::ring;
    ProxyFlood test_proxy_flood proxy::flood;
    ProxyBarrier test_proxy_barrier proxy::barrier;
    ProxyEcho test_proxy_echo proxy::echo;
    ProxyStall test_proxy_stall proxy::stall;
    ProxyMisuse test_proxy_misuse proxy::misuse;
}
