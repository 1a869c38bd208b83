// SPDX-License-Identifier: Apache-2.0
//! A region: memory with a part on every rank, which the ranks of a host can all address. Each window is one.

use std::sync::Arc;

use quoit_kernels::abi::MAX_RANKS;

use super::access::Access;
use super::multicast::Binding;
use super::sizes::Sizes;
use super::stats::Purpose;
use crate::device::{Backend, Memory, Reach};
use crate::{Result, WindowHandle};

pub(super) const TABLE_BYTES: usize = MAX_RANKS as usize * 8;

/// Whether the network may reorder its writes to a window.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum WindowOrdering {
    /// It may, which lets some NICs go faster. A signal that is not in the window still follows its data.
    #[default]
    Relaxed,
    /// It may not. Windows that hold signals need this.
    Strict,
}

/// It keeps all that a kernel with its handle can touch.
pub(crate) struct Region {
    pub(crate) key: u32,
    /// The size of this rank's part.
    pub(crate) bytes: usize,
    pub(crate) sizes: Sizes,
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

impl Region {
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
        let (range, host) =
            ((self.address(), self.sizes.smallest() as u64), (self.index as u32, self.parts.len() as u32));
        WindowHandle::new(self.key, range, self.table.address(), host, self.ordering == WindowOrdering::Strict)
            .with_multicast(self.multicast.as_ref().map_or(0, Binding::address))
            .with_sizes(self.sizes.address())
    }

    /// No kernel may be using the window.
    pub(crate) fn write_table(&self, backend: &dyn Backend) -> Result<()> {
        let addresses: Vec<_> = self.parts.iter().map(|part| part.address()).collect();
        // SAFETY: the table is this window's alone, and has room for any host.
        unsafe { backend.write(self.table.address(), bytemuck::cast_slice(&addresses)) }
    }
}

/// Where kernels find the addresses of a window's parts.
pub(crate) struct Table {
    pub(super) tables: Arc<dyn Memory>,
    pub(crate) slot: usize,
}

impl Table {
    pub(crate) fn address(&self) -> u64 {
        self.tables.address() + (self.slot * TABLE_BYTES) as u64
    }
}

/// A proxy's permission to write to one part of a window. The owner waits for it to be dropped.
pub(crate) struct Permit {
    window: Arc<Region>,
    owner: usize,
}

impl Permit {
    /// None if the part is closed.
    pub(crate) fn new(window: &Arc<Region>, owner: usize) -> Option<Permit> {
        if let Some(access) = &window.access {
            access.begin_copy(owner);
        }
        Some(Permit { window: Arc::clone(window), owner }).filter(Permit::is_renewable)
    }

    /// Whether the part is still open. If not, its owner is waiting.
    pub(crate) fn is_renewable(&self) -> bool {
        self.window.access.as_ref().is_none_or(|access| access.is_open_on(self.owner))
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        if let Some(access) = &self.window.access {
            access.end_copy(self.owner);
        }
    }
}
