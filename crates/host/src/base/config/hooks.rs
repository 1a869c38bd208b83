// SPDX-License-Identifier: Apache-2.0
//! Conditions that only tests set up.

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct TestHooks {
    pub(crate) counters_start: u64,
    pub(crate) cpu_threads: Option<u32>,
    pub(crate) unreachable_rank: Option<usize>,
    pub(crate) faulty_switch: Option<usize>,
    pub(crate) own_process: bool,
    pub(crate) unshared: bool,
    pub(crate) cut_links_after: Option<u64>,
    pub(crate) clock_skew: i64,
    /// A rank, and how many of its attempts to resume are to fail after each suspension.
    pub(crate) failing_resumes: Option<(usize, u32)>,
}

#[cfg(feature = "testing")]
#[doc(hidden)]
impl super::Config {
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

    /// Keeps a joining rank from sharing its memory.
    pub fn testing_unshared(mut self) -> Self {
        self.hooks.unshared = true;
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
}

#[cfg(feature = "testing")]
#[doc(hidden)]
impl crate::Communicator {
    /// Whether anything but zeroes has been staged at this rank, which must be idle.
    pub fn testing_has_staged(&self) -> crate::Result<bool> {
        let [area, ..] = self.job.planner.layout.payload();
        let (mut bytes, start) = (vec![0; area.len()], self.job.memory[self.seat.index].address() + area.start as u64);
        // SAFETY: the area is in the scratch.
        unsafe { self.backend().read(start, &mut bytes) }.map(|()| bytes.iter().fold(0, |bits, byte| bits | byte) != 0)
    }
}
