// SPDX-License-Identifier: Apache-2.0
//! Ranks that are made together, in one process. Each joins on a thread of its own.

use std::sync::Arc;
use std::thread;

use quoit_kernels::abi::MAX_RANKS;
use quoit_transport::Thread;
use quoit_transport::control::Mesh;

use super::discovery::lost_write;
use super::peer_access::{self, Position, Verdict};
use super::rendezvous::UniqueId;
use super::set_up::{Joiner, make_room_to_join};
use crate::base::config::Settings;
use crate::device::Backend;
use crate::rank::Comm;
use crate::{Device, Error, Result, device};

pub(crate) fn local(devices: &[Device], mut settings: Settings) -> Result<Vec<Comm>> {
    if !(1..=MAX_RANKS as usize).contains(&devices.len()) {
        return Err(Error::invalid(format_args!("{} ranks is not from 1 to {MAX_RANKS}", devices.len())));
    }
    if devices.iter().any(|device| device.is_cuda() != devices[0].is_cuda()) {
        return Err(Error::invalid("a communicator's ranks must be all on the CPU or all on GPUs"));
    }
    let _span = tracing::info_span!("local", size = devices.len()).entered();
    make_room_to_join()?;
    let new_joiners = |settings: &Settings| {
        let mut joiners: Vec<_> = devices.iter().map(|&device| Joiner::new(device, settings.clone())).collect();
        let serial = joiners[0].serial;
        joiners.iter_mut().for_each(|joiner| joiner.serial = serial);
        joiners
    };
    if connect_all(devices, &settings)? && !settings.hooks.unshared() {
        let joiners = new_joiners(&settings);
        let meshes = Mesh::local(joiners.iter().map(|joiner| joiner.abort.flag.clone()).collect());
        let joined = join_all(joiners, meshes.map_err(|error| Error::from_control(0, error))?, |joiner, mesh| {
            let scratch = joiner.new_scratch(true);
            joiner.set_up(mesh, scratch)
        });
        match joined {
            Err(error) if error == lost_write() => tracing::warn!("the driver offers peer access, but {error}"),
            joined => return joined,
        }
    }
    // GPUs that lack peer access are on several hosts, between which proxy channels need sockets.
    settings.interface = Some("=lo".into());
    let (id, size) = (UniqueId::with(&settings)?, devices.len());
    let join = |joiner: Joiner, rank| joiner.join(id.rendezvous((rank, size), &settings)?, rank, size);
    join_all(new_joiners(&settings), 0..size, join)
}

/// Lets each device address the memory of every other, and tells whether all can and may.
fn connect_all(devices: &[Device], settings: &Settings) -> Result<bool> {
    let backends = devices.iter().map(|&device| device::open(device)).collect::<Result<Vec<_>>>()?;
    let position = |(rank, backend): (usize, &Arc<dyn Backend>)| Position {
        rank,
        gpu: backend.gpu(),
        pci: peer_access::pci_place(&**backend),
    };
    let ranks: Vec<_> = backends.iter().zip(backends.iter().enumerate().map(position)).collect();
    let mut is_connected = true;
    for &(own, here) in &ranks {
        for &(peer, there) in &ranks {
            is_connected &= peer_access::judge(&**own, here, there, settings) != Verdict::Forbidden
                && own.connect(&**peer)?.is_some();
        }
    }
    Ok(is_connected)
}

/// Runs `join` for all ranks at once, each with its own argument.
fn join_all<T: Send>(
    joiners: Vec<Joiner>,
    arguments: impl IntoIterator<Item = T>,
    join: impl Fn(Joiner, T) -> Result<Comm> + Sync,
) -> Result<Vec<Comm>> {
    let tokens: Vec<_> = joiners.iter().map(|joiner| Arc::clone(&joiner.abort)).collect();
    // A rank that fails before it has linked up would leave the others waiting for it.
    let abort_all = |_: &Error| tokens.iter().for_each(|token| token.abort());
    let outcomes: Vec<_> = thread::scope(|scope| {
        let start = |(joiner, argument)| {
            let work = || join(joiner, argument).inspect_err(abort_all);
            let thread = Thread::named("quoit-join").spawn_scoped(scope, work);
            thread.map_err(|error| Error::no_thread(&error)).inspect_err(abort_all)
        };
        let threads: Vec<_> = joiners.into_iter().zip(arguments).map(start).collect();
        threads.into_iter().map(|thread| thread?.join().unwrap_or_else(|it| std::panic::resume_unwind(it))).collect()
    });
    let is_cause = |error: &&Error| !matches!(error, Error::Aborted { .. } | Error::Bootstrap { .. });
    match outcomes.iter().filter_map(|outcome| outcome.as_ref().err()).find(is_cause) {
        Some(cause) => Err(cause.clone()),
        None => outcomes.into_iter().collect(),
    }
}
