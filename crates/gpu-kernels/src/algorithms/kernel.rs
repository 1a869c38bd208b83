// SPDX-License-Identifier: Apache-2.0
//! The list of kernels, from which both devices take their entry points.

use super::across::across_hosts;
use super::general::{bulk, low_latency, simple_ring};
use super::host_step::check_host_step;
use super::messages::messages;
use super::multicast::{multicast_all_reduce, multicast_proof};
use super::small::{fused, ll128, small, small_all_reduce, small_all_to_all_v, small_messages};
use super::staged_aligned::staged_aligned;
use crate::abi::Launch;
use crate::arch::Thread;
use crate::call::await_peers;

/// Hands `$then` each kernel's variant, entry point name, largest block and body, and the type of any second parameter.
///
/// Tools that read a profile tell communication from computation by the start of a kernel's name, which is NCCL's.
#[doc(hidden)]
#[macro_export]
macro_rules! with_kernels {
    ($then:ident) => {
        $then! {
            SmallAllReduce2 ncclDevKernel_quoit_small_all_reduce_2 768 small_all_reduce::<2>;
            SmallAllReduce4 ncclDevKernel_quoit_small_all_reduce_4 512 small_all_reduce::<4>;
            SmallAllReduce8 ncclDevKernel_quoit_small_all_reduce_8 384 small_all_reduce::<8>;
            Small2 ncclDevKernel_quoit_small_2 768 small::<2>;
            Small4 ncclDevKernel_quoit_small_4 512 small::<4>;
            Small8 ncclDevKernel_quoit_small_8 384 small::<8>;
            Ll128x2 ncclDevKernel_quoit_ll128_2 640 ll128::<2, false>;
            Ll128x4 ncclDevKernel_quoit_ll128_4 512 ll128::<4, false>;
            Ll128x8 ncclDevKernel_quoit_ll128_8 384 ll128::<8, false>;
            UnevenLl128x2 ncclDevKernel_quoit_uneven_ll128_2 640 ll128::<2, true>;
            UnevenLl128x4 ncclDevKernel_quoit_uneven_ll128_4 512 ll128::<4, true>;
            UnevenLl128x8 ncclDevKernel_quoit_uneven_ll128_8 256 ll128::<8, true>;
            FusedGroup ncclDevKernel_quoit_fused_group 512 fused, $crate::abi::FusedGroup;
            LowLatency ncclDevKernel_quoit_low_latency 512 low_latency;
            StagedAligned ncclDevKernel_quoit_staged_aligned 512 staged_aligned;
            AwaitPeers ncclDevKernel_quoit_await_peers 32 await_peers, $crate::abi::Partners;
            Bulk ncclDevKernel_quoit_bulk 512 bulk;
            Ring ncclDevKernel_quoit_ring 384 simple_ring;
            SmallMessages ncclDevKernel_quoit_small_messages 544 small_messages;
            SmallAllToAllV ncclDevKernel_quoit_small_all_to_all_v 544 small_all_to_all_v;
            Messages ncclDevKernel_quoit_messages 512 messages::<false>;
            CheckHostStep ncclDevKernel_quoit_check_host_step 32 check_host_step;
            AcrossHosts ncclDevKernel_quoit_across_hosts 256 across_hosts;
            MessagesAcrossHosts ncclDevKernel_quoit_messages_across_hosts 256 messages::<true>;
            MulticastAllReduce ncclDevKernel_quoit_multicast_all_reduce 384 multicast_all_reduce;
            MulticastProof ncclDevKernel_quoit_multicast_proof 32 multicast_proof;
        }
    };
}

/// Kernels that are loaded together, by the jobs that use them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Family {
    OneHost,
    Network,
    Multicast,
}

macro_rules! kernel_enum {
    ($($variant:ident $name:ident $threads:tt $body:expr $(, $second:ty)?;)*) => {
        /// Each kernel's body, under its entry point's name. A GPU's entry points call these and not
        /// [`Kernel::run`], through which the kernel compiler moves some kernels' parameters to local memory.
        #[allow(missing_docs, non_snake_case, clippy::missing_safety_doc)]
        pub mod bodies {
            use super::*;

            $(
                #[inline(always)]
                pub unsafe fn $name(thread: Thread, launch: &Launch $(, second: &$second)?) {
                    $body(thread, launch $(, second as &$second)?)
                }
            )*
        }

        /// An entry point.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[allow(missing_docs)]
        pub enum Kernel {
            $($variant,)*
        }

        impl Kernel {
            /// Every kernel, in the order of their discriminants.
            pub const ALL: &'static [Kernel] = &[$(Kernel::$variant,)*];

            /// Its name in the PTX.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Kernel::$variant => stringify!($name),)*
                }
            }

            /// The most threads that one of its blocks may have.
            pub const fn max_threads(self) -> u32 {
                match self {
                    $(Kernel::$variant => $threads,)*
                }
            }

            /// Does one thread's share of a call.
            ///
            /// # Safety
            /// Every thread of the grid must run the same kernel and `launch`, which must meet
            /// the conditions on [`Launch`]. If the kernel has a `second` parameter, that points to it.
            #[inline]
            pub unsafe fn run(self, thread: Thread, launch: &Launch, second: *const ()) {
                match self {
                    $(Kernel::$variant => bodies::$name(thread, launch $(, &*second.cast::<$second>())?),)*
                }
            }
        }
    };
}

with_kernels!(kernel_enum);

impl Kernel {
    /// The family that it is in.
    pub const fn family(self) -> Family {
        match self {
            Kernel::AcrossHosts | Kernel::MessagesAcrossHosts => Family::Network,
            Kernel::MulticastAllReduce | Kernel::MulticastProof => Family::Multicast,
            _ => Family::OneHost,
        }
    }

    /// Whether it serves a scratch in host memory. PCIe does not keep LL128's lines whole, and has no multicast.
    pub const fn runs_through_host(self) -> bool {
        use Kernel::*;
        !matches!(self, Ll128x2 | Ll128x4 | Ll128x8 | UnevenLl128x2 | UnevenLl128x4 | UnevenLl128x8)
            && !matches!(self.family(), Family::Multicast)
    }
}

#[cfg(all(test, not(loom)))]
#[test]
fn profilers_take_every_kernel_for_communication() {
    for kernel in Kernel::ALL {
        assert!(kernel.name().starts_with("ncclDevKernel_quoit_"), "{kernel:?}");
    }
}
