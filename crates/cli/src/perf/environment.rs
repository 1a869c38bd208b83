// SPDX-License-Identifier: Apache-2.0
//! Variables that CUDA and NCCL read once a process. Those that the user has set are left alone.

use std::env;

use super::against::Against;
use super::job::Job;
use super::options::{Buffers, Options};
use crate::variable::variable;

const BLOCK_LIMITS: [&str; 2] = ["NCCL_MIN_CTAS", "NCCL_MAX_CTAS"];
/// NCCL gets so many, whatever quoit takes. On two ranks it is fastest with them, and on four close to that.
const NCCL_BLOCKS: usize = 32;
/// All ranks' blocks must fit on their GPU at once.
const BLOCKS_ON_A_GPU: usize = 128;

pub(super) struct Environment<'a> {
    options: &'a Options,
    ranks_on_machine: usize,
    sets_block_limits: bool,
    /// Whether NCCL's data crosses host memory, where a few blocks fill the link. It is then left to take as few as it likes.
    is_through_host: bool,
}

impl<'a> Environment<'a> {
    /// # Safety
    /// The process has no other thread.
    pub(super) unsafe fn prepare(options: &'a Options, job: &Job) -> Environment<'a> {
        // Threads that share a GPU need a hardware queue each. MPS has too few to give as many to every process.
        let mut defaults = vec![("CUDA_DEVICE_MAX_CONNECTIONS", if job.process.is_some() { "4" } else { "32" })];
        let nccl = matches!(options.against, Some(Against::Nccl(_)));
        let posed_host = job.posed_host();
        if nccl {
            defaults.extend(posed_host.as_deref().map(|host| ("NCCL_HOSTID", host)));
            defaults.extend([("NCCL_MULTI_RANK_GPU_ENABLE", "1"), ("NCCL_GRAPH_MIXING_SUPPORT", "0")]);
            defaults.extend((options.buffers == Some(Buffers::Staged)).then_some(("NCCL_P2P_DIRECT_DISABLE", "1")));
            defaults.extend(options.no_peer_access.then_some(("NCCL_P2P_DISABLE", "1")));
        }
        // One limit of ours could contradict the other one of the user's.
        let sets_block_limits = nccl && BLOCK_LIMITS.iter().all(|name| variable(name).is_none());
        let (ranks_on_machine, is_through_host) =
            (job.ranks_on_machine(), options.no_peer_access || posed_host.is_some());
        let environment = Environment { options, ranks_on_machine, sets_block_limits, is_through_host };
        // SAFETY: passed on to the caller.
        unsafe {
            for (name, value) in defaults.into_iter().filter(|(name, _)| variable(name).is_none()) {
                env::set_var(name, value);
            }
            environment.share_out_blocks(1);
        }
        environment
    }

    /// Sets NCCL's blocks, to quoit's cap if there is one. Counting the GPUs starts the driver's threads, so
    /// `prepare` assumes one GPU, and a later call only replaces values, which moves and frees nothing.
    ///
    /// # Safety
    /// No thread but the driver's has started, and NCCL is not loaded.
    pub(super) unsafe fn share_out_blocks(&self, gpus: usize) {
        let wanted = self.options.max_blocks.or_else(|| variable("QUOIT_MAX_BLOCKS")?.parse().ok());
        let blocks = wanted
            .unwrap_or(NCCL_BLOCKS)
            .min(BLOCKS_ON_A_GPU / self.ranks_on_machine.div_ceil(gpus))
            .max(1)
            .to_string();
        for name in BLOCK_LIMITS.into_iter().skip(self.is_through_host.into()) {
            if self.sets_block_limits && variable(name).as_ref() != Some(&blocks) {
                // SAFETY: passed on to the caller; the driver never reads these two.
                unsafe { env::set_var(name, &blocks) };
            }
        }
    }
}

/// The variables that bear on a run's figures, as `NAME=value`.
pub(super) fn settings() -> Vec<String> {
    let all = env::vars_os().map(|(name, value)| match name == "QUOIT_SECRET" {
        true => "QUOIT_SECRET=(hidden)".into(),
        false => format!("{}={}", name.display(), value.display()),
    });
    let mut settings: Vec<_> = all.filter(|text| text.starts_with("QUOIT_") || text.starts_with("NCCL_")).collect();
    settings.sort();
    settings
}
