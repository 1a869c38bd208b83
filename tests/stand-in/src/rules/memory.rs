// SPDX-License-Identifier: Apache-2.0
//! Where device memory is, and which GPUs have been granted access to it.
//!
//! An address that is not known here is the host's, or is nobody's, and is left to the real driver.

use std::collections::{BTreeMap, BTreeSet};

use quoit_cuda_sys::codes::{PEER_ACCESS_ALREADY_ENABLED, TOO_MANY_PEERS};

use super::refusal::*;
use crate::machine::{GPUS, Gpu, Machine};

/// `CUmemAccess_flags`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Access {
    None = 0,
    Read = 1,
    Write = 3,
}

/// The GPU that has some pages, or `None` for the host.
pub(crate) type Home = Option<Gpu>;

/// What made an allocation, which decides how access to it is granted.
#[derive(Clone, Copy)]
pub(crate) enum Source {
    /// `cuMemAlloc`, on this GPU.
    Context(Gpu),
    /// `cuMemAllocFromPoolAsync`, from this pool.
    Pool(u64),
    /// `cuMemMap`, of these pages.
    Pages(u64),
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Delivery {
    Arrives,
    IsLost,
}

struct Allocation {
    end: u64,
    home: Home,
    source: Source,
    /// What `cuMemSetAccess` has granted each GPU.
    granted: [Access; GPUS],
}

struct Pool {
    home: Gpu,
    granted: [Access; GPUS],
}

pub(crate) struct Memory {
    pub(super) machine: Machine,
    /// By their first addresses.
    allocations: BTreeMap<u64, Allocation>,
    pools: BTreeMap<u64, Pool>,
    /// An entry stays until its handle is reused, as the driver counts references to one handle.
    pages: BTreeMap<u64, Home>,
    /// Each GPU that has enabled access to a peer, and that peer.
    enabled: BTreeSet<(Gpu, Gpu)>,
    /// What the host last wrote to an address, if that was short enough to be a window's table.
    pub(super) tables: BTreeMap<u64, Vec<u64>>,
}

impl Memory {
    pub(crate) fn new(machine: Machine) -> Memory {
        let (allocations, pools, pages, enabled, tables) = Default::default();
        Memory { machine, allocations, pools, pages, enabled, tables }
    }

    pub(crate) fn enable_peer(&mut self, own: Gpu, peer: Gpu) -> Verdict {
        if own == peer {
            return fault(INVALID_CONTEXT, format!("{own} is not its own peer"));
        } else if !self.machine.are_peers(own, peer) {
            return fault(
                PEER_ACCESS_UNSUPPORTED,
                format!("cuDeviceCanAccessPeer says that {own} cannot reach {peer}"),
            );
        } else if self.enabled.contains(&(own, peer)) {
            return lack(PEER_ACCESS_ALREADY_ENABLED, format!("{own} has enabled {peer} already"));
        } else if self.enabled.iter().filter(|&&(from, _)| from == own).count() == self.machine.most_peers() {
            return lack(TOO_MANY_PEERS, format!("{own} has as many peers as it can"));
        }
        self.enabled.insert((own, peer));
        Ok(())
    }

    pub(crate) fn add_pool(&mut self, pool: u64, home: Gpu) {
        let granted = std::array::from_fn(|gpu| if Gpu(gpu) == home { Access::Write } else { Access::None });
        self.pools.insert(pool, Pool { home, granted });
    }

    /// It covers what the pool has handed out already.
    pub(crate) fn grant_pool(&mut self, pool: u64, gpu: Gpu, access: Access) -> Verdict {
        let home = self.pool(pool)?.home;
        self.require_link(gpu, Some(home))?;
        self.pools.entry(pool).and_modify(|pool| pool.granted[gpu.0] = access);
        Ok(())
    }

    pub(crate) fn add_pages(&mut self, pages: u64, home: Home) {
        self.pages.insert(pages, home);
    }

    pub(crate) fn home_of_pages(&self, pages: u64) -> Verdict<Home> {
        self.pages.get(&pages).map_or_else(|| fault(INVALID_VALUE, format!("{pages:#x} names no pages")), |&it| Ok(it))
    }

    /// Whether the process may import pages that are there.
    pub(crate) fn import(&self, home: Gpu) -> Verdict {
        match self.machine.ordinal(home) {
            Some(_) => Ok(()),
            None => lack(INVALID_DEVICE, format!("the pages are on {home}, which is hidden from this process")),
        }
    }

    pub(crate) fn allocate(&mut self, address: u64, bytes: u64, source: Source) -> Verdict {
        let home = match source {
            Source::Context(gpu) => Some(gpu),
            Source::Pool(pool) => Some(self.pool(pool)?.home),
            Source::Pages(pages) => self.home_of_pages(pages)?,
        };
        let granted = [Access::None; GPUS];
        self.allocations.insert(address, Allocation { end: address + bytes, home, source, granted });
        Ok(())
    }

    /// Forgets the allocations that begin in this range.
    pub(crate) fn free(&mut self, address: u64, bytes: u64) {
        let starts = Vec::from_iter(self.allocations.range(address..address + bytes).map(|(&start, _)| start));
        for start in starts {
            if let Some(Allocation { end, .. }) = self.allocations.remove(&start) {
                self.tables.retain(|table, _| !(start..end).contains(table));
            }
        }
    }

    /// Sets a GPU's access to the mappings in a range, and returns the most that any GPU now has there.
    pub(crate) fn grant(&mut self, address: u64, bytes: u64, gpu: Gpu, access: Access) -> Verdict<Access> {
        let Some(first) = self.find(address) else {
            return fault(INVALID_VALUE, format!("nothing is mapped at {address:#x}"));
        };
        self.require_link(gpu, first.home)?;
        let mut most = access;
        for (_, mapping) in self.allocations.range_mut(..address + bytes).rev().take_while(|(_, it)| it.end > address) {
            mapping.granted[gpu.0] = access;
            most = mapping.granted.into_iter().fold(most, Access::max);
        }
        Ok(most)
    }

    /// `None` unless the address is known.
    pub(crate) fn home(&self, address: u64) -> Option<Home> {
        self.find(address).map(|allocation| allocation.home)
    }

    /// `None` unless the address is known.
    pub(crate) fn access(&self, gpu: Gpu, address: u64) -> Option<Access> {
        let allocation = self.find(address)?;
        Some(match allocation.source {
            Source::Context(home) if home == gpu || self.enabled.contains(&(gpu, home)) => Access::Write,
            Source::Context(_) => Access::None,
            Source::Pool(pool) => self.pools[&pool].granted[gpu.0],
            Source::Pages(_) => allocation.granted[gpu.0],
        })
    }

    /// `what` says what is at the address.
    pub(crate) fn require(&self, gpu: Gpu, needed: Access, address: u64, what: &str) -> Verdict {
        let (Some(allocation), Some(access)) = (self.find(address), self.access(gpu, address)) else { return Ok(()) };
        if access >= needed {
            return Ok(());
        }
        let (source, grant) = match allocation.source {
            Source::Context(_) => ("cuMemAlloc", "cuCtxEnablePeerAccess"),
            Source::Pool(_) => ("a pool", "cuMemPoolSetAccess"),
            Source::Pages(_) => ("cuMemMap", "cuMemSetAccess"),
        };
        let home = allocation.home.map_or("the host".into(), |home| home.to_string());
        let verb = if needed == Access::Write { "write" } else { "read" };
        let place = format!("{what} at {address:#x} is from {source} on {home}");
        fault(INVALID_VALUE, format!("{place}, and no {grant} has let {gpu} {verb} it"))
    }

    /// A copy on one of a GPU's streams. The driver takes what is from `cuMemAlloc` by way of the host if it must.
    pub(crate) fn copy(&self, gpu: Gpu, to: u64, from: u64) -> Verdict<Delivery> {
        let can_be_staged = |address| matches!(self.find(address), Some(Allocation { source: Source::Context(_), .. }));
        for (address, needed, what) in [(to, Access::Write, "the destination"), (from, Access::Read, "the source")] {
            if !can_be_staged(address) {
                self.require(gpu, needed, address, what)?;
            }
        }
        Ok(match (self.home(to).flatten(), self.home(from).flatten()) {
            // What comes from the host need not pass through this GPU.
            (Some(to), Some(_)) if self.machine.loses_writes(gpu, to) => Delivery::IsLost,
            _ => Delivery::Arrives,
        })
    }

    pub(crate) fn note_table(&mut self, address: u64, words: Vec<u64>) {
        self.tables.insert(address, words);
    }

    fn find(&self, address: u64) -> Option<&Allocation> {
        self.allocations.range(..=address).next_back().map(|(_, it)| it).filter(|it| address < it.end)
    }

    fn pool(&self, pool: u64) -> Verdict<&Pool> {
        self.pools.get(&pool).map_or_else(|| fault(INVALID_VALUE, format!("{pool:#x} is not a pool")), Ok)
    }

    fn require_link(&self, gpu: Gpu, home: Home) -> Verdict {
        match home {
            Some(home) if home != gpu && !self.machine.are_peers(gpu, home) => {
                lack(INVALID_DEVICE, format!("{gpu} has no peer access to {home}"))
            }
            _ => Ok(()),
        }
    }
}
