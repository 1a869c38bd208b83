// SPDX-License-Identifier: Apache-2.0
//! The list of kernels, from which both devices take their entry points.

use crate::abi::Launch;
use crate::arch::Thread;
use crate::collectives::{general, one_shot, quick, ring_ll, two_shot};

/// Hands `$then` each kernel's variant, entry point name, largest block and body.
#[doc(hidden)]
#[macro_export]
macro_rules! with_kernels {
    ($then:ident) => {
        $then! {
            Quick2 quoit_quick_2 1024 quick::<2>;
            Quick4 quoit_quick_4 768 quick::<4>;
            Quick8 quoit_quick_8 512 quick::<8>;
            OneShot quoit_one_shot 512 one_shot;
            TwoShot quoit_two_shot 512 two_shot;
            RingLl quoit_ring_ll 512 ring_ll;
            General quoit_general 512 general;
        }
    };
}

macro_rules! kernel_enum {
    ($($variant:ident $name:ident $threads:tt $body:expr;)*) => {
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
            /// the conditions on [`Launch`].
            #[inline(always)]
            pub unsafe fn run(self, thread: Thread, launch: &Launch) {
                match self {
                    $(Kernel::$variant => $body(thread, launch),)*
                }
            }
        }
    };
}

with_kernels!(kernel_enum);
