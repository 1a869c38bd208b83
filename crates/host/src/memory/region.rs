// SPDX-License-Identifier: Apache-2.0
//! One rank's view of symmetric memory, and how the ranks make it together.

use std::os::fd::AsFd;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::access::Access;
use super::multicast::Binding;
use super::{AccessTables, MemoryExchange};
use crate::WindowOrdering;
use crate::device::{Export, Memory, Reach};
use crate::memory::Table;
use crate::{Communicator, Error, Purpose, Result, WindowHandle, lock};

const MAKE: &str = "make a window";
const MAP: &str = "map a window";

/// It keeps all that a kernel with its handle can touch.
pub(crate) struct Region {
    pub(crate) key: u32,
    pub(crate) bytes: usize,
    pub(crate) ordering: WindowOrdering,
    pub(crate) purpose: Purpose,
    /// Who can use this rank's part at this rank's address for it.
    pub(crate) reach: Reach,
    /// This rank's place among `parts`.
    pub(crate) index: usize,
    /// It is unbound before the parts are freed.
    pub(crate) multicast: Option<Binding>,
    /// Those of the host's ranks.
    pub(crate) parts: Vec<Arc<dyn Memory>>,
    pub(crate) table: Table,
    /// Whether the ranks have mapped each other's parts, rather than using their addresses.
    pub(crate) is_mapped: bool,
    /// None for quoit's own memory, which is never taken back.
    pub(crate) access: Option<Arc<Access>>,
}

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
struct Card {
    key: u32,
    /// Its place in the rank's tables.
    slot: usize,
    bytes: usize,
    is_strict: bool,
    is_registered: bool,
    porter: u128,
    /// Whether the others can use it at its own address.
    is_within_reach: bool,
    /// The size of its allocation and its offset there, if it has a descriptor.
    export: Option<(usize, u64)>,
}

/// What a rank has made ready by itself.
struct Offer {
    card: Card,
    memory: Arc<dyn Memory>,
    reach: Reach,
    export: Result<Export>,
    porter: MemoryExchange,
    table: Table,
}

impl Region {
    /// Collective. The memory is zeroed or, if it is `registered`, left as it is.
    pub(crate) fn make(
        comm: &Communicator,
        registered: Option<u64>,
        bytes: Result<usize>,
        ordering: WindowOrdering,
        purpose: Purpose,
    ) -> Result<Arc<Region>> {
        comm.refuse_if_inherited()?;
        let _turn = lock(&comm.registry.turn);
        let offer = bytes.and_then(|bytes| Offer::new(comm, registered, bytes, ordering));
        let cards = comm.agree(MAKE, offer.as_ref().map(|offer| offer.card).map_err(Error::clone))?;
        let offer = offer?;
        compare(&cards)?;
        let is_users = purpose != Purpose::DeviceCommunicators;
        let tables = is_users.then(|| comm.registry.access_tables(|| AccessTables::set_up(comm))).transpose()?;
        let near_cards = || comm.registry.near.iter().map(|&rank| cards[rank]);
        let is_mapped = near_cards().any(|card| !card.is_within_reach);
        let parts = offer.gather(comm, &cards, is_mapped);
        let Offer { card: Card { bytes, .. }, reach, table, porter: _shown_until_all_have_looked, .. } = offer;
        let (key, index) = (cards.iter().map(|card| card.key).max().unwrap_or(1), comm.seat.index);
        let bind = || Binding::new(comm, parts.as_deref().map_err(Error::clone), bytes);
        let unbound = |error: &Error| tracing::warn!(key, %error, "a window has no multicast address");
        let is_wanted = comm.multicasts && is_users;
        let multicast = is_wanted.then(bind).and_then(|binding| binding.inspect_err(unbound).ok());
        let made = parts.and_then(|parts| {
            let slots = near_cards().map(|card| card.slot).collect();
            let access = tables.map(|tables| Arc::new(Access::open(tables, key, index, slots, registered.is_some())));
            let made = Arc::new(Region {
                key,
                bytes,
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
            comm.registry.enter(&made);
            made.write_table(comm).map(|()| made)
        });
        let agreed = comm.agree(MAP, made.as_ref().map(drop).map_err(Error::clone));
        agreed.inspect_err(|_| comm.registry.close(key)).and(made)
    }

    /// The same, for quoit's own use.
    pub(crate) fn allocate(
        comm: &Communicator,
        bytes: usize,
        ordering: WindowOrdering,
        purpose: Purpose,
    ) -> Result<Arc<Region>> {
        Region::make(comm, None, Ok(bytes), ordering, purpose)
    }

    pub(crate) fn address(&self) -> u64 {
        self.address_on(self.index)
    }

    /// `index` is a place among the ranks of this host.
    pub(crate) fn address_on(&self, index: usize) -> u64 {
        self.parts[index].address()
    }

    /// Whether this rank may hand out pointers to the parts of `owners`, one bit each.
    pub(crate) fn grant_pointers(&self, owners: u64) -> bool {
        self.access.as_ref().is_none_or(|access| access.grant_pointers(owners))
    }

    pub(crate) fn handle(&self) -> WindowHandle {
        let (range, host) = ((self.address(), self.bytes as u64), (self.index as u32, self.parts.len() as u32));
        WindowHandle::new(self.key, range, self.table.address(), host, self.ordering == WindowOrdering::Strict)
            .with_multicast(self.multicast.as_ref().map_or(0, Binding::address))
    }

    /// No kernel may be using the window.
    pub(crate) fn write_table(&self, comm: &Communicator) -> Result<()> {
        let addresses: Vec<_> = self.parts.iter().map(|part| part.address()).collect();
        // SAFETY: the table is this window's alone, and has room for any host.
        unsafe { comm.backend().write(self.table.address(), bytemuck::cast_slice(&addresses)) }
    }
}

impl Offer {
    fn new(comm: &Communicator, registered: Option<u64>, bytes: usize, ordering: WindowOrdering) -> Result<Offer> {
        let (backend, needed, _resident) = (comm.backend(), comm.job.reach_needed, comm.registry.resident()?);
        let (key, table) = (comm.registry.next_key()?, comm.registry.free_table(backend)?);
        let unwanted = || Err(Error::invalid("its memory is not shareable"));
        let (memory, reach, export): (Arc<dyn Memory>, _, _) = match registered {
            Some(address) => {
                let reach = check_range(comm, address, bytes as u64)?;
                let export = if needed == Reach::Local { unwanted() } else { backend.export(address, bytes as u64) };
                (Arc::new(Range { address, _mapping: None }), reach, export)
            }
            // A multicast object that is shared takes only memory that can be.
            None if needed == Reach::Processes || comm.multicasts => {
                let (memory, descriptor) = Arc::clone(backend).allocate_shareable(bytes)?;
                (memory, Reach::Peers, Ok(Export { descriptor, bytes, offset: 0 }))
            }
            None => (Arc::clone(backend).allocate_releasable(bytes)?, Reach::Peers, unwanted()),
        };
        let (is_within_reach, porter) = (reach >= needed, MemoryExchange::new(export.is_ok())?);
        if let (false, Err(error)) = (is_within_reach, &export) {
            return Err(error.clone());
        }
        porter.show(&memory);
        let card = Card {
            key,
            slot: table.slot,
            bytes,
            is_strict: ordering == WindowOrdering::Strict,
            is_registered: registered.is_some(),
            porter: porter.name,
            is_within_reach,
            export: export.as_ref().ok().map(|export| (export.bytes, export.offset)),
        };
        Ok(Offer { card, memory, reach, export, porter, table })
    }

    /// The parts of all the ranks of this host.
    fn gather(&self, comm: &Communicator, cards: &[Card], by_descriptor: bool) -> Result<Vec<Arc<dyn Memory>>> {
        let near = &comm.registry.near;
        let mut descriptors = Vec::new().into_iter();
        let is_mapped = |rank: usize| rank != comm.rank() && cards[rank].export.is_some() && self.export.is_ok();
        if let (true, Ok(own)) = (by_descriptor, &self.export) {
            let peers = near.iter().filter(|&&rank| is_mapped(rank)).map(|&rank| (rank, cards[rank].porter));
            descriptors = self.porter.swap(comm, own.descriptor.as_fd(), &peers.collect::<Vec<_>>())?.into_iter();
        }
        let part = |&rank: &usize| -> Result<Arc<dyn Memory>> {
            let card = cards[rank];
            match card.export.zip(is_mapped(rank).then(|| descriptors.next()).flatten()) {
                _ if rank == comm.rank() => Ok(Arc::clone(&self.memory)),
                Some(((bytes, offset), descriptor)) => {
                    let mapping = Arc::clone(comm.backend()).map_shared(descriptor.as_fd(), bytes)?;
                    let address = mapping.address() + offset;
                    Ok(if card.is_registered { Arc::new(Range { address, _mapping: Some(mapping) }) } else { mapping })
                }
                None => MemoryExchange::shown_by(card.porter).filter(|_| card.is_within_reach).ok_or_else(|| {
                    Error::invalid(format_args!("the memory of rank {rank} needs all on its host to be shareable"))
                }),
            }
        };
        near.iter().map(part).collect()
    }
}

fn check_range(comm: &Communicator, address: u64, bytes: u64) -> Result<Reach> {
    if address == 0 || !address.is_multiple_of(16) || address.checked_add(bytes).is_none() {
        let why = "it must begin at a multiple of 16 other than 0";
        return Err(Error::invalid(format_args!("a window of {bytes} bytes cannot be at {address:#x}; {why}")));
    }
    let reach = comm.backend().inspect(address, bytes)?;
    comm.backend().validate(address, bytes, true).map(|()| reach)
}

fn compare(cards: &[Card]) -> Result<()> {
    let terms = |card: &Card| (card.is_registered, card.bytes, card.is_strict);
    let Some(other) = cards.iter().position(|card| terms(card) != terms(&cards[0])) else { return Ok(()) };
    let [first, other] = [0, other].map(|rank| {
        let (is_registered, bytes, is_strict) = terms(&cards[rank]);
        let ordering = if is_strict { "strict" } else { "relaxed" };
        let verb = if is_registered { "registered" } else { "asked for" };
        format!("rank {rank} {verb} {bytes} bytes ({ordering})")
    });
    Err(Error::invalid(format_args!("a window must be alike on all ranks, but {first} and {other}")))
}

#[test]
fn stored_samples_keep_their_meaning() {
    crate::samples::check_message::<Card>("window card");
}
