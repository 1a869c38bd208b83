// SPDX-License-Identifier: Apache-2.0
//! The suite's own kernels, for both devices. Each needs its [`Arguments`] to be live and its windows large enough.
#![no_std]
#![cfg_attr(target_os = "cuda", feature(register_attr), register_attr(nvvm_internal))]
#![allow(missing_docs, improper_ctypes_definitions, clippy::missing_safety_doc)]

pub mod faults;
pub mod host;
mod multicast;
pub mod proxy;
mod tour;

use quoit_kernels::{Aborted, Context, Crew, DeviceHandle, Thread, Window};

/// The kernel in `tests/frozen` takes this too, so it never changes.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Arguments {
    pub comm: DeviceHandle,
    /// The last is for notes.
    pub windows: [Window; 4],
    pub numbers: [u64; 8],
}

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

#[cfg(not(target_os = "cuda"))]
pub const PTX: &str = include_str!("../ptx/sm_70.ptx");

pub const THREAD: u64 = 0;
pub const WARP: u64 = 1;
pub const BLOCK: u64 = 2;

/// The block's last crew of that kind, if `thread` is in it.
#[inline(always)]
pub fn last_crew(thread: Thread, kind: u64) -> Option<Crew> {
    let crew = match kind {
        THREAD => Crew::thread(),
        WARP => Crew::warp(thread),
        _ => Crew::block(thread),
    };
    (thread.index() - crew.index() + crew.size() == thread.block_size()).then_some(crew)
}

/// A byte that depends on who wrote it, when and where. It is never zero.
#[inline(always)]
pub fn pattern(local_peer: u32, round: u32, index: u32) -> u8 {
    (local_peer.wrapping_mul(59).wrapping_add(round.wrapping_mul(7)).wrapping_add(index) % 255) as u8 + 1
}

impl Arguments {
    /// Where this rank's part of a window has `offset`.
    #[inline(always)]
    pub fn at(&self, window: usize, offset: u64) -> *mut u8 {
        (self.windows[window].address() + offset) as *mut u8
    }

    #[inline(always)]
    pub unsafe fn note(&self, index: u32, value: u64) {
        *self.at(3, 0).cast::<u64>().add(index as usize) = value;
    }
}
