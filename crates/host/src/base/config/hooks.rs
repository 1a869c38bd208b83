// SPDX-License-Identifier: Apache-2.0
//! Conditions that only tests set up. Without the `testing` feature each is a constant, and the code behind it is gone.

macro_rules! hooks {
    ($($(#[$doc:meta])* $name:ident: $type:ty,)*) => {
        #[derive(Clone, Copy, Debug, Default)]
        pub(crate) struct TestHooks {
            $($(#[$doc])* #[cfg(any(test, feature = "testing"))] pub(crate) $name: $type,)*
        }

        impl TestHooks {
            $(
                #[inline(always)]
                pub(crate) fn $name(self) -> $type {
                    #[cfg(any(test, feature = "testing"))]
                    return self.$name;
                    #[cfg(not(any(test, feature = "testing")))]
                    return Default::default();
                }
            )*
        }
    };
}

hooks! {
    counters_start: u64,
    cpu_threads: Option<u32>,
    unreachable_rank: Option<usize>,
    faulty_switch: Option<usize>,
    own_process: bool,
    unshared: bool,
    /// A rank whose writes to its peers' device memory never arrive.
    lost_peer_writes: Option<usize>,
    /// The ranks come in so many to a CPU socket, each on a PCIe switch of its own.
    ranks_on_socket: Option<usize>,
    /// The CPU device's memory stands in for a GPU's, as a place for the slots of FIFOs between hosts.
    slots_apart: bool,
    /// The rank takes no notice of others on its GPU, which had better make no calls.
    gpu_to_itself: bool,
    /// Whether the ranks of a machine seem to have NVLink between them.
    has_nvlink: bool,
    /// Whether nothing seems to tell what joins them.
    unknown_links: bool,
    cut_links_after: Option<u64>,
    launch_outlasts_a_peer: bool,
    clock_skew: i64,
    /// A rank, and how many of its attempts to resume are to fail after each suspension.
    failing_resumes: Option<(usize, u32)>,
}
