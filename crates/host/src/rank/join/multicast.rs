// SPDX-License-Identifier: Apache-2.0
//! Whether a new communicator may use the switch.

use quoit_kernels::Family;

use crate::base::topology::Link;
use crate::memory::Region;
use crate::rank::Comm;
use crate::{Error, Purpose, Result, WindowOrdering};

const USE: &str = "use multicast";

/// The window of the proof holds a rank's terms, and then the sum that each rank stores.
type Pack = [f32; 4];

/// Collective. If the settings ask for multicast, this turns it on or logs why not. No rank may have made a call.
pub(super) fn prove(comm: &Comm) -> Result<()> {
    if !comm.job.settings.multicast {
        return Ok(());
    }
    comm.registry.set_multicasts(true);
    let proven = survey(comm).and_then(|()| {
        let bytes = (1 + comm.job.local_ranks.len()) * size_of::<Pack>();
        let window = Region::make(&comm.registry, None, Ok(bytes), WindowOrdering::Relaxed, Purpose::Windows)?;
        comm.registry.close(window.key);
        exercise(comm, &window)
    });
    comm.registry.set_multicasts(proven.is_ok());
    match proven {
        Ok(()) => tracing::info!(rank = comm.rank(), "multicast is on"),
        Err(error) => tracing::warn!(rank = comm.rank(), %error, "no multicast, so the ordinary schedules run"),
    }
    // This fails if that did for want of a rank.
    comm.job.agree(USE, Ok(())).map(drop)
}

/// Finds what rules it out before anything is made or loaded.
fn survey(comm: &Comm) -> Result<()> {
    if comm.planner.keeps_rank_order() {
        return Err(Error::invalid("QUOIT_RANK_ORDER, QUOIT_BATCH_INVARIANT or QUOIT_ALGORITHM asks for rank order"));
    }
    if comm.planner.link == Link::ThroughHost {
        return Err(Error::unavailable("ranks go through host memory, for want of peer access"));
    }
    let (local_ranks, own) = (&comm.job.local_ranks, comm.backend().gpu());
    let gpus = comm.job.agree(USE, Ok(own))?;
    let fit = match local_ranks.iter().find(|&&rank| rank != comm.rank() && own.is_some() && gpus[rank] == own) {
        Some(rank) => Err(Error::unavailable(format_args!("it shares its GPU with rank {rank}"))),
        None if local_ranks.len() == 1 => Err(Error::unavailable("it is alone on its host")),
        None => comm.backend().clone().multicast(1, local_ranks.len()).map(drop),
    };
    comm.job.agree(USE, fit)?;
    comm.job.agree(USE, comm.backend().load_kernels(Family::Multicast, false)).map(drop)
}

/// Each rank sums all ranks' terms through the switch, and stores that on all, which then check every sum.
fn exercise(comm: &Comm, window: &Region) -> Result<()> {
    let (local_ranks, backend, pack) = (&comm.job.local_ranks, comm.backend(), size_of::<Pack>() as u64);
    let binding = window.multicast.as_ref().ok_or_else(|| Error::unavailable("a window could not be bound"))?;
    let terms = |index: usize| -> Pack { [1.0, 2.0, 3.0, 4.0].map(|factor| factor * (1 + index) as f32) };
    let expected: Pack = std::array::from_fn(|lane| (0..local_ranks.len()).map(|index| terms(index)[lane]).sum());
    let mut sums = vec![Pack::default(); local_ranks.len()];
    // SAFETY: all of it is within the window, ranks store to different packs, and the steps keep the rest apart.
    let read = unsafe {
        comm.job.agree(USE, backend.write(window.address(), bytemuck::bytes_of(&terms(window.index))))?;
        comm.job.agree(USE, binding.own.sum_and_store(0, (1 + window.index as u64) * pack))?;
        backend.read(window.address() + pack, bytemuck::cast_slice_mut(&mut sums))
    };
    let checked = read.and_then(|()| match local_ranks.iter().zip(sums).find(|&(_, sum)| sum != expected) {
        Some((rank, sum)) => Err(Error::unavailable(format_args!("rank {rank} sent {sum:?} for {expected:?}"))),
        None => Ok(()),
    });
    comm.job.agree(USE, checked).map(drop)
}
