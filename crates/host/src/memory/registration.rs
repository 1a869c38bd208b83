// SPDX-License-Identifier: Apache-2.0
//! How the ranks make a region together.

use std::os::fd::AsFd;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::access::{Access, AccessTables};
use super::exchange::{MemoryExchange, Offer};
use super::multicast::Binding;
use super::region::{Region, Table, WindowOrdering};
use super::registry::Registry;
use super::sizes::Sizes;
use super::stats::Purpose;
use crate::device::{Export, Memory, Reach};
use crate::{Error, Result, lock};

const MAKE: &str = "make a window";
const MAP: &str = "map a window";

/// Memory that is the caller's, or that begins within a mapping of a peer's.
struct Range {
    address: u64,
    _mapping: Option<Arc<dyn Memory>>,
}

impl Memory for Range {
    fn address(&self) -> u64 {
        self.address
    }
}

/// What a rank tells the others about its part.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct PartInfo {
    key: u32,
    /// Its place in the rank's tables.
    slot: usize,
    bytes: usize,
    is_strict: bool,
    is_registered: bool,
    exchange: u128,
    /// Whether the others can use it at its own address.
    is_within_reach: bool,
    /// The size of its allocation and its offset there, if it has a descriptor.
    export: Option<(usize, u64)>,
}

/// What a rank has made ready by itself.
struct OwnPart {
    info: PartInfo,
    memory: Arc<dyn Memory>,
    reach: Reach,
    export: Result<Export>,
    exchange: MemoryExchange,
    table: Table,
}

impl Region {
    /// Collective. The memory is zeroed or, if it is `registered`, left as it is.
    pub(crate) fn make(
        registry: &Registry,
        registered: Option<u64>,
        bytes: Result<usize>,
        ordering: WindowOrdering,
        purpose: Purpose,
    ) -> Result<Arc<Region>> {
        let job = &*registry.job;
        let _set_up = lock(&registry.set_up_lock);
        let own = bytes.and_then(|bytes| OwnPart::new(registry, registered, bytes, ordering));
        let infos = job.agree(MAKE, own.as_ref().map(|own| own.info).map_err(Error::clone))?;
        let own = own?;
        compare(&infos)?;
        let is_users = purpose != Purpose::DeviceCommunicators;
        let tables = is_users.then(|| registry.access_tables(|| AccessTables::set_up(job))).transpose()?;
        let local_infos = || registry.job.local_ranks.iter().map(|&rank| infos[rank]);
        let is_mapped = local_infos().any(|info| !info.is_within_reach);
        let parts = own.gather(registry, &infos, is_mapped);
        let OwnPart { info: PartInfo { bytes, .. }, reach, table, exchange: _offered_until_all_have_looked, .. } = own;
        let (key, index) = (infos.iter().map(|info| info.key).max().unwrap_or(1), job.local_rank);
        let bind = || Binding::new(job, &registry.backend, parts.as_deref().map_err(Error::clone), bytes);
        let unbound = |error: &Error| tracing::warn!(key, %error, "a window has no multicast address");
        let sizes = Vec::from_iter(infos.iter().map(|info| info.bytes));
        // A multicast object has one size.
        let is_wanted = registry.multicasts() && is_users && sizes.iter().all(|&size| size == bytes);
        let multicast = is_wanted.then(bind).and_then(|binding| binding.inspect_err(unbound).ok());
        let made = parts.and_then(|parts| {
            let sizes = Sizes::new(&*registry.backend, &job.local_ranks, &sizes)?;
            let slots = local_infos().map(|info| info.slot).collect();
            let access = tables.map(|tables| Arc::new(Access::open(tables, key, index, slots, registered.is_some())));
            let made = Arc::new(Region {
                key,
                bytes,
                sizes,
                ordering,
                purpose,
                reach,
                index,
                multicast,
                parts,
                table,
                is_mapped,
                access,
            });
            registry.enter(&made);
            made.write_table(&*registry.backend).map(|()| made)
        });
        job.agree_on_success(MAP, made).inspect_err(|_| registry.close(key))
    }
}

impl OwnPart {
    fn new(registry: &Registry, registered: Option<u64>, bytes: usize, ordering: WindowOrdering) -> Result<OwnPart> {
        let (backend, needed, _resident) = (&registry.backend, registry.reach_needed, registry.resident()?);
        let (key, table) = (registry.next_key()?, registry.free_table()?);
        let unwanted = || Err(Error::invalid("its memory is not shareable"));
        let (memory, reach, export): (Arc<dyn Memory>, _, _) = match registered {
            Some(address) => {
                let reach = check_range(registry, address, bytes as u64)?;
                let export = if needed == Reach::Local { unwanted() } else { backend.export(address, bytes as u64) };
                (Arc::new(Range { address, _mapping: None }), reach, export)
            }
            // A multicast object that is shared takes only memory that can be.
            None if needed == Reach::Processes || registry.multicasts() => {
                let (memory, descriptor) = Arc::clone(backend).allocate_shareable(bytes)?;
                (memory, Reach::Peers, Ok(Export { descriptor, bytes, offset: 0 }))
            }
            None => (Arc::clone(backend).allocate_releasable(bytes)?, Reach::Peers, unwanted()),
        };
        let (is_within_reach, exchange) = (reach >= needed, MemoryExchange::new(export.is_ok())?);
        if let (false, Err(error)) = (is_within_reach, &export) {
            return Err(error.clone());
        }
        exchange.offer(Offer { memory: Arc::clone(&memory), backend: Arc::clone(backend), descriptor: None });
        let info = PartInfo {
            key,
            slot: table.slot,
            bytes,
            is_strict: ordering == WindowOrdering::Strict,
            is_registered: registered.is_some(),
            exchange: exchange.name,
            is_within_reach,
            export: export.as_ref().ok().map(|export| (export.bytes, export.offset)),
        };
        Ok(OwnPart { info, memory, reach, export, exchange, table })
    }

    /// The parts of all the ranks of this host.
    fn gather(&self, registry: &Registry, infos: &[PartInfo], by_descriptor: bool) -> Result<Vec<Arc<dyn Memory>>> {
        let local_ranks = &registry.job.local_ranks;
        let mut descriptors = Vec::new().into_iter();
        let is_mapped = |rank: usize| rank != registry.job.rank && infos[rank].export.is_some() && self.export.is_ok();
        if let (true, Ok(own)) = (by_descriptor, &self.export) {
            let peers = local_ranks.iter().filter(|&&rank| is_mapped(rank)).map(|&rank| (rank, infos[rank].exchange));
            descriptors =
                self.exchange.swap(&registry.job, own.descriptor.as_fd(), &peers.collect::<Vec<_>>())?.into_iter();
        }
        let part = |&rank: &usize| -> Result<Arc<dyn Memory>> {
            let info = infos[rank];
            match info.export.zip(is_mapped(rank).then(|| descriptors.next()).flatten()) {
                _ if rank == registry.job.rank => Ok(Arc::clone(&self.memory)),
                Some(((bytes, offset), descriptor)) => {
                    let mapping = Arc::clone(&registry.backend).map_shared(descriptor.as_fd(), bytes)?;
                    let address = mapping.address() + offset;
                    Ok(if info.is_registered { Arc::new(Range { address, _mapping: Some(mapping) }) } else { mapping })
                }
                None => MemoryExchange::offered_by(info.exchange)
                    .map(|offer| offer.memory)
                    .filter(|_| info.is_within_reach)
                    .ok_or_else(|| {
                        Error::invalid(format_args!("the memory of rank {rank} needs all on its host to be shareable"))
                    }),
            }
        };
        local_ranks.iter().map(part).collect()
    }
}

fn check_range(registry: &Registry, address: u64, bytes: u64) -> Result<Reach> {
    if address == 0 || !address.is_multiple_of(16) || address.checked_add(bytes).is_none() {
        let why = "it must begin at a multiple of 16 other than 0";
        return Err(Error::invalid(format_args!("a window of {bytes} bytes cannot be at {address:#x}; {why}")));
    }
    let reach = registry.backend.inspect(address, bytes)?;
    registry.backend.validate(address, bytes, true).map(|()| reach)
}

fn compare(infos: &[PartInfo]) -> Result<()> {
    let terms = |info: &PartInfo| (info.is_registered, info.is_strict);
    let Some(other) = infos.iter().position(|info| terms(info) != terms(&infos[0])) else { return Ok(()) };
    let [first, other] = [0, other].map(|rank| {
        let (is_registered, is_strict) = terms(&infos[rank]);
        let ordering = if is_strict { "strict" } else { "relaxed" };
        let verb = if is_registered { "registered" } else { "asked for" };
        format!("rank {rank} {verb} a {ordering} one")
    });
    Err(Error::invalid(format_args!("a window must be of one kind on all ranks, but {first} and {other}")))
}

#[test]
fn stored_samples_keep_their_meaning() {
    crate::samples::check_message::<PartInfo>("window contact");
}
