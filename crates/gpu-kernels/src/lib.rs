// SPDX-License-Identifier: Apache-2.0
//! quoit's device code. One source is compiled to PTX for the GPU, and natively for the CPU device.
//!
//! Programs use the `quoit` crate, and their own kernels use this one. A kernel takes a [`DeviceHandle`] and some
//! [`Window`]s as parameters, makes a [`Context`], and communicates through that. Hidden items serve `quoit` alone:
//! they may change in any release, and are not sound in other hands.
//!
//! ```
//! use quoit_kernels::{Aborted, Context, Crew, DeviceHandle, Scope, Thread, Window};
//!
//! /// Passes the first half of `ring` to the second half on the host's next rank. It is for one block.
//! unsafe fn pass_on(thread: Thread, comm: &DeviceHandle, ring: &Window) -> Result<(), Aborted> {
//!     let context = Context::new(thread, comm)?;
//!     let (host, block, half) = (context.team(Scope::Host), Crew::block(thread), ring.bytes() / 2);
//!     let next = context.memory_channel((host.rank() + 1) % host.size(), 0)?;
//!     let previous = context.memory_channel((host.rank() + host.size() - 1) % host.size(), 0)?;
//!     next.put(block, ring.address() as *const u8, (ring, half), half)?;
//!     next.signal(block)?;
//!     previous.wait(block)
//! }
//! ```
//!
//! Each layer uses only those above it:
//!
//! | layer | holds |
//! |---|---|
//! | `arch` | the machine: scoped memory accesses, the block's barrier, thread indices |
//! | `abi` | the memory and parameters that the host and the kernels share |
//! | `sync` | primitives for waiting: the spin loop, counters and LL lines |
//! | `reduce` | element types, operators and the loops that move data |
//! | `call` | a call's life: how a block enters it, checks the headers, fails and leaves |
//! | `channel` | the ways in which data reaches a peer, for the built-in calls and for users' kernels |
//! | `algorithms` | the schedules |
#![no_std]
#![cfg_attr(target_os = "cuda", feature(asm_experimental_arch, register_attr))]
#![cfg_attr(target_os = "cuda", register_attr(nvvm_internal))]

#[doc(hidden)]
pub mod abi;
mod algorithms;
#[doc(hidden)]
pub mod arch;
mod call;
mod channel;

#[cfg(all(test, loom))]
mod models;
mod reduce;
mod sync;

#[doc(inline)]
pub use {
    abi::Window,
    arch::{Flag, Thread},
};
#[doc(hidden)]
pub use {
    algorithms::{bodies, Family, Kernel},
    call::{Entry, TraceRing},
    reduce::Fp8,
};
pub use {
    channel::{
        Context, Count, DeviceHandle, Element, MemoryChannel, MulticastChannel, Op, Places, Proxy, ProxyChannel, Scope,
        Signal, Team, F8E4M3, F8E5M2, PACKET_BYTES,
    },
    reduce::{Bf16, Crew, F16},
    sync::Aborted,
};
