// SPDX-License-Identifier: Apache-2.0
//! A user's kernels, for the CPU and the GPU: an all-reduce, a residual add and RMSNorm in one, on `bf16`.
//!
//! ```text
//! hidden = residual + (the sum of all ranks' partial)
//! normed = weights * hidden / sqrt(mean(hidden^2) + epsilon)      for each row
//! ```
#![cfg_attr(target_os = "cuda", no_std, feature(register_attr), register_attr(nvvm_internal))]
#![allow(improper_ctypes_definitions)]

mod layer;
mod row;
mod schedules;

pub use layer::{packet_bytes, Layer, MAX_RANKS};
use quoit_kernels::{Aborted, Context, Thread};

/// A way to do the layer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kernel {
    /// Every rank sends all its words to every other, as packets.
    OneShot,
    /// Each rank sums a slice of the words and passes that on, both as packets.
    TwoShot,
    /// Each rank does some rows for all, through pointers, between two barriers.
    Direct,
    /// For comparison: only the add and the norm, of a sum that is in `normed` already.
    NormAlone,
}

impl Kernel {
    /// Does one thread's share, among at most `N` ranks. A sum has a fixed number of terms, to keep them in registers.
    ///
    /// # Safety
    /// All threads of all ranks run the same kernel on the same grid. The layer is live, its windows are large enough,
    /// and nothing else uses them meanwhile.
    #[inline(always)]
    pub unsafe fn run<const N: usize>(self, thread: Thread, layer: &Layer) -> Result<(), Aborted> {
        let context = Context::new(thread, &layer.comm)?;
        thread.await_stream();
        match self {
            Kernel::OneShot => schedules::one_shot::<N>(context, thread, layer),
            Kernel::TwoShot => schedules::two_shot::<N>(context, thread, layer),
            Kernel::Direct => schedules::direct::<N>(context, thread, layer),
            Kernel::NormAlone => schedules::norm_alone(context, thread, layer),
        }
    }
}

/// Takes each entry point's name, kernel, most ranks and largest block.
macro_rules! entry_points {
    ($($name:ident $kernel:ident $ranks:tt $threads:tt;)*) => {
        impl Kernel {
            /// Its name in the PTX, for so many ranks.
            #[cfg(not(target_os = "cuda"))]
            pub fn entry_point(self, ranks: usize) -> Option<&'static str> {
                let mut all = [$((stringify!($name), Kernel::$kernel, $ranks),)*].into_iter();
                all.find(|&(_, kernel, most)| kernel == self && ranks <= most).map(|(name, ..)| name)
            }
        }

        $(
            #[cfg(target_os = "cuda")]
            #[cuda_std::kernel]
            #[nvvm_internal(maxntidx($threads), minctasm(1))]
            pub unsafe fn $name(layer: Layer) {
                // The host learns of a failure from its communicator.
                let _ = Kernel::$kernel.run::<$ranks>(Thread::current(), &layer);
            }
        )*
    };
}

entry_points! {
    one_shot_2 OneShot 2 1024;
    one_shot_4 OneShot 4 1024;
    one_shot_8 OneShot 8 512;
    two_shot_2 TwoShot 2 1024;
    two_shot_4 TwoShot 4 1024;
    two_shot_8 TwoShot 8 512;
    direct_2 Direct 2 1024;
    direct_4 Direct 4 1024;
    direct_8 Direct 8 1024;
    norm_alone NormAlone 8 1024;
}

/// The kernels in gzip, as `cargo xtask ptx --crate` built them for sm_70 and for sm_90.
#[cfg(not(target_os = "cuda"))]
pub const COMPRESSED_PTX: [&[u8]; 2] = [include_bytes!("../ptx/sm_70.ptx.gz"), include_bytes!("../ptx/sm_90.ptx.gz")];
