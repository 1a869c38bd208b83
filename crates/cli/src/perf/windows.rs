// SPDX-License-Identifier: Apache-2.0
//! `--buffers window`: each library registers the same buffers.

use anyhow::Result;
use quoit::{Communicator, Device, ShareableMemory, Window, WindowOrdering};

use super::local_ranks::LocalRanks;
use super::peer::Loaded;
use super::sweep::Communicators;
use super::workspace::Allocation;

/// Beside NCCL the memory is its own, which quoit can register too.
pub(super) fn allocate(peer: Option<&Loaded>, device: Device, bytes: usize) -> Result<Box<dyn Allocation>> {
    match peer {
        Some(Loaded::Nccl(api)) => api.allocate(bytes),
        _ => Ok(Box::new(ShareableMemory::new(device, bytes)?)),
    }
}

/// Returns the windows, which must be dropped before the ranks are.
pub(super) fn register(local: &mut LocalRanks, communicators: &Communicators<Communicator>) -> Vec<Vec<Window<u8>>> {
    local.run("registering windows", None, |rank| {
        let mut windows = Vec::new();
        for each in &communicators.quoit {
            for (address, bytes) in rank.workspace.buffers().allocations() {
                // SAFETY: the workspaces outlive the windows, and a failed call ends the process.
                windows
                    .push(unsafe { each.ranks[rank.slot].register_window(address, bytes, WindowOrdering::Relaxed) }?);
            }
        }
        Ok(windows)
    })
}
