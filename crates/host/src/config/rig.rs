// SPDX-License-Identifier: Apache-2.0
//! Conditions that only tests set up.

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Rig {
    pub(crate) counters_start: u64,
    pub(crate) cpu_threads: Option<u32>,
    pub(crate) unreachable_rank: Option<usize>,
    pub(crate) own_process: bool,
    pub(crate) unshared: bool,
    pub(crate) cut_links_after: Option<u64>,
}

#[cfg(feature = "testing")]
#[doc(hidden)]
impl super::Config {
    /// Starts every counter on the device at `value`.
    pub fn testing_counters_start(mut self, value: u64) -> Self {
        self.rig.counters_start = value;
        self
    }

    /// Gives each of the CPU device's blocks this many threads.
    pub fn testing_cpu_threads(mut self, threads: u32) -> Self {
        self.rig.cpu_threads = Some(threads);
        self
    }

    /// Has one rank report its buffers as out of its peers' reach.
    pub fn testing_unreachable_rank(mut self, rank: usize) -> Self {
        self.rig.unreachable_rank = Some(rank);
        self
    }

    /// Has a rank that joins from a thread act as a process of its own.
    pub fn testing_own_process(mut self) -> Self {
        self.rig.own_process = true;
        self
    }

    /// Keeps a joining rank from sharing its memory.
    pub fn testing_unshared(mut self) -> Self {
        self.rig.unshared = true;
        self
    }

    /// Breaks the proxy's connections after so many puts.
    pub fn testing_cut_links_after(mut self, puts: u64) -> Self {
        self.rig.cut_links_after = Some(puts);
        self
    }
}
