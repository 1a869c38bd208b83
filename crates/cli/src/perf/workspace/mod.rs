// SPDX-License-Identifier: Apache-2.0
//! What a rank of the benchmark owns on its device: an input, an output and a stream.

mod cpu;
#[cfg(feature = "cuda")]
mod cuda;
mod interface;

use anyhow::{Context, Result, bail, ensure};
use quoit::{Communicator, Device};

use interface::Allocator;
pub(super) use interface::{Allocation, Buffers, CHUNK, POISON, Workspace};

/// Starts CUDA on the first so many `devices`, so that its time is not counted as a communicator's.
#[cfg_attr(not(feature = "cuda"), expect(unused_variables))]
pub(super) fn start(devices: &[Device], count: usize) -> Result<()> {
    #[cfg(feature = "cuda")]
    for (ordinal, _) in devices.iter().enumerate().take(count).filter(|(_, device)| device.is_cuda()) {
        cuda::primary_context(ordinal)?;
    }
    Ok(())
}

/// Makes a workspace for each rank, with buffers of `capacity` bytes, on its one of `devices`.
pub(super) fn for_ranks(
    ranks: &[Communicator],
    devices: &[Device],
    capacity: usize,
    allocator: Allocator,
) -> Result<Vec<Box<dyn Workspace>>> {
    if !devices[0].is_cuda() {
        check_host_memory(2 * ranks.len(), capacity)?;
    }
    let open = |comm: &Communicator| -> Result<Box<dyn Workspace>> {
        let device = comm.device();
        let capacity = capacity.max(1);
        match devices.iter().position(|&known| known == device) {
            None => bail!("QUOIT_DEVICE is {device}, which --device does not allow"),
            #[cfg(feature = "cuda")]
            Some(ordinal) if device.is_cuda() => Ok(Box::new(cuda::GpuWorkspace::new(ordinal, capacity, allocator)?)),
            Some(_) => Ok(Box::new(
                cpu::CpuWorkspace::new(capacity, allocator).with_context(|| format!("rank {}", comm.rank()))?,
            )),
        }
    };
    ranks.iter().map(open).collect()
}

/// Linux grants more memory than it has, and kills the process that then uses it.
fn check_host_memory(buffers: usize, capacity: usize) -> Result<()> {
    let mut system = sysinfo::System::new();
    system.refresh_memory();
    let available = system.available_memory().min(system.cgroup_limits().map_or(u64::MAX, |limit| limit.total_memory));
    let needed = buffers as u128 * capacity as u128;
    ensure!(
        needed <= available.into(),
        "out of memory: buffers of {capacity} bytes need {} MiB on the host, which has {} MiB available",
        needed >> 20,
        available >> 20
    );
    Ok(())
}
