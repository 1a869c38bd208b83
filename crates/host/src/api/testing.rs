// SPDX-License-Identifier: Apache-2.0
//! What only quoit's own tests use.

use crate::{Communicator, Config, Result};

#[doc(hidden)]
impl Config {
    /// Starts every counter on the device at `value`.
    pub fn testing_counters_start(mut self, value: u64) -> Self {
        self.hooks.counters_start = value;
        self
    }

    /// Gives each of the CPU device's blocks this many threads.
    pub fn testing_cpu_threads(mut self, threads: u32) -> Self {
        self.hooks.cpu_threads = Some(threads);
        self
    }

    /// Has one rank report its buffers as out of its peers' reach.
    pub fn testing_unreachable_rank(mut self, rank: usize) -> Self {
        self.hooks.unreachable_rank = Some(rank);
        self
    }

    /// Has the CPU device's switch leave the last rank out of one rank's sums and stores.
    pub fn testing_faulty_switch(mut self, rank: usize) -> Self {
        self.hooks.faulty_switch = Some(rank);
        self
    }

    /// Has a rank that joins from a thread act as a process of its own.
    pub fn testing_own_process(mut self) -> Self {
        self.hooks.own_process = true;
        self
    }

    /// Has a rank on the CPU device keep the slots of its FIFOs between hosts apart, as a GPU does under GPUDirect.
    pub fn testing_slots_apart(mut self) -> Self {
        self.hooks.slots_apart = true;
        self
    }

    /// Has a rank plan as if no other shared its GPU.
    pub fn testing_gpu_to_itself(mut self) -> Self {
        self.hooks.gpu_to_itself = true;
        self
    }

    /// Has nothing tell what joins the ranks of a host, as where NVML is missing and each process sees one GPU.
    pub fn testing_unknown_links(mut self) -> Self {
        self.hooks.unknown_links = true;
        self
    }

    /// Keeps a joining rank from sharing its memory.
    pub fn testing_unshared(mut self) -> Self {
        self.hooks.unshared = true;
        self
    }

    /// Loses what one rank writes to its peers' device memory, as a PCIe switch or an IOMMU may.
    pub fn testing_lost_peer_writes(mut self, rank: usize) -> Self {
        self.hooks.lost_peer_writes = Some(rank);
        self
    }

    /// Has the ranks pose as GPUs on PCIe, of which each CPU socket has so many.
    pub fn testing_ranks_on_socket(mut self, ranks: usize) -> Self {
        self.hooks.ranks_on_socket = Some(ranks);
        self
    }

    /// Has the ranks of a machine pose as GPUs that have NVLink.
    pub fn testing_has_nvlink(mut self) -> Self {
        self.hooks.has_nvlink = true;
        self
    }

    /// After each suspension, makes so many of one rank's attempts to resume fail at their last step.
    pub fn testing_failing_resumes(mut self, rank: usize, attempts: u32) -> Self {
        self.hooks.failing_resumes = Some((rank, attempts));
        self
    }

    /// Has a joining rank's clock run so many nanoseconds ahead, as if it were on another machine. The CPU
    /// device's clock is then measured, like a GPU's.
    pub fn testing_clock_skew(mut self, nanos: i64) -> Self {
        self.hooks.clock_skew = nanos;
        self
    }

    /// Breaks the proxy's connections after so many puts.
    pub fn testing_cut_links_after(mut self, puts: u64) -> Self {
        self.hooks.cut_links_after = Some(puts);
        self
    }

    /// Holds up a caller whose launch has just been queued, until some rank has left.
    pub fn testing_launch_outlasts_a_peer(mut self, is_on: bool) -> Self {
        self.hooks.launch_outlasts_a_peer = is_on;
        self
    }
}

#[doc(hidden)]
impl Communicator {
    /// Whether its scratch is in host memory, for want of peer access.
    pub fn testing_is_through_host(&self) -> bool {
        self.comm().node().is_through_host()
    }

    /// Whether anything but zeroes has been staged at this rank, which must be idle.
    pub fn testing_has_staged(&self) -> Result<bool> {
        let comm = self.comm();
        let [area, ..] = comm.planner.layout.payload();
        let start = comm.node().own().address() + area.start as u64;
        let mut bytes = vec![0; area.len()];
        // SAFETY: the area is in the scratch.
        unsafe { comm.backend().read(start, &mut bytes) }?;
        Ok(bytes.iter().fold(0, |bits, byte| bits | byte) != 0)
    }
}
