// SPDX-License-Identifier: Apache-2.0
//! Whether a new communicator may use the switch.

use std::thread;

use quoit_kernels::Family;
use quoit_transport::Thread;

use crate::memory::Region;
use crate::{Communicator, Error, Purpose, Result, WindowOrdering};

const USE: &str = "use multicast";

/// The window of the proof holds a rank's terms, and then the sum that each rank stores.
type Pack = [f32; 4];

/// Collective. If the settings ask for multicast, this turns it on or logs why not. No rank may have made a call.
pub(crate) fn prove(comm: &mut Communicator) -> Result<()> {
    if !comm.job.settings.multicast {
        return Ok(());
    }
    comm.multicasts = true;
    let proven = survey(comm).and_then(|()| {
        let bytes = (1 + comm.registry.near.len()) * size_of::<Pack>();
        let window = Region::allocate(comm, bytes, WindowOrdering::Relaxed, Purpose::Windows)?;
        comm.registry.close(window.key);
        exercise(comm, &window)
    });
    comm.multicasts = proven.is_ok();
    match proven {
        Ok(()) => tracing::info!(rank = comm.rank(), "multicast is on"),
        Err(error) => tracing::warn!(rank = comm.rank(), %error, "no multicast, so the ordinary schedules run"),
    }
    // This fails if that did for want of a rank.
    comm.agree(USE, Ok(())).map(drop)
}

/// The same for all the ranks of a job.
pub(crate) fn prove_together(comms: &mut [Communicator]) -> Result<()> {
    let switches: Vec<_> = comms.iter().map(|comm| comm.seat.switch.clone()).collect();
    // The others would wait for a rank that has no thread.
    let abandon = |_: &Error| switches.iter().for_each(|switch| switch.throw());
    thread::scope(|scope| {
        let start = |comm| Thread::named("quoit-proof").spawn_scoped(scope, || prove(comm));
        let threads = comms.iter_mut().filter(|comm| comm.job.settings.multicast).map(start);
        let threads = threads.collect::<std::io::Result<Vec<_>>>().map_err(|error| Error::no_thread(&error));
        let mut threads = threads.inspect_err(abandon)?.into_iter();
        threads.try_for_each(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })
}

/// Finds what rules it out before anything is made or loaded.
fn survey(comm: &Communicator) -> Result<()> {
    if comm.job.planner.keeps_rank_order() {
        return Err(Error::invalid("QUOIT_RANK_ORDER, QUOIT_BATCH_INVARIANT or QUOIT_ALGORITHM asks for rank order"));
    }
    let (near, own) = (&comm.registry.near, comm.backend().gpu());
    let gpus = comm.agree(USE, Ok(own))?;
    let fit = match near.iter().find(|&&rank| rank != comm.rank() && own.is_some() && gpus[rank] == own) {
        Some(rank) => Err(Error::unavailable(format_args!("it shares its GPU with rank {rank}"))),
        None if near.len() == 1 => Err(Error::unavailable("it is alone on its host")),
        None => comm.backend().clone().multicast(1, near.len()).map(drop),
    };
    comm.agree(USE, fit)?;
    comm.agree(USE, comm.backend().load_kernels(Family::Multicast)).map(drop)
}

/// Each rank sums all ranks' terms through the switch, and stores that on all, which then check every sum.
fn exercise(comm: &Communicator, window: &Region) -> Result<()> {
    let (near, backend, pack) = (&comm.registry.near, comm.backend(), size_of::<Pack>() as u64);
    let binding = window.multicast.as_ref().ok_or_else(|| Error::unavailable("a window could not be bound"))?;
    let terms = |index: usize| -> Pack { [1.0, 2.0, 3.0, 4.0].map(|factor| factor * (1 + index) as f32) };
    let expected: Pack = std::array::from_fn(|lane| (0..near.len()).map(|index| terms(index)[lane]).sum());
    let mut sums = vec![Pack::default(); near.len()];
    // SAFETY: all of it is within the window, ranks store to different packs, and the steps keep the rest apart.
    let read = unsafe {
        comm.agree(USE, backend.write(window.address(), bytemuck::bytes_of(&terms(window.index))))?;
        comm.agree(USE, binding.own.sum_and_store(0, (1 + window.index as u64) * pack))?;
        backend.read(window.address() + pack, bytemuck::cast_slice_mut(&mut sums))
    };
    let verdict = read.and_then(|()| match near.iter().zip(sums).find(|&(_, sum)| sum != expected) {
        Some((rank, sum)) => Err(Error::unavailable(format_args!("rank {rank} sent {sum:?} for {expected:?}"))),
        None => Ok(()),
    });
    comm.agree(USE, verdict).map(drop)
}
