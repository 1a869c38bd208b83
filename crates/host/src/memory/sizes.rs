// SPDX-License-Identifier: Apache-2.0
//! How large each rank's part of a region is.

use std::sync::Arc;

use crate::Result;
use crate::device::{Backend, Memory};

#[derive(Clone)]
pub(crate) enum Sizes {
    Alike(usize),
    /// By rank, and again in the table that a kernel's [`WindowHandle`](crate::WindowHandle) names.
    Different(Arc<[usize]>, Arc<dyn Memory>),
}

impl Sizes {
    pub(super) fn new(backend: &dyn Backend, local_ranks: &[usize], by_rank: &[usize]) -> Result<Sizes> {
        if by_rank.iter().all(|&bytes| bytes == by_rank[0]) {
            return Ok(Sizes::Alike(by_rank[0]));
        }
        let ranks = local_ranks.iter().copied().chain(0..by_rank.len());
        let words = Vec::from_iter(ranks.map(|rank| by_rank[rank] as u64));
        let table = backend.host_mapped(size_of_val(&words[..]))?;
        // SAFETY: the memory is new, that large, and aligned to a cache line.
        unsafe { (table.address() as *mut u64).copy_from_nonoverlapping(words.as_ptr(), words.len()) };
        Ok(Sizes::Different(by_rank.into(), table))
    }

    /// `rank` is one of the job's.
    pub(crate) fn of(&self, rank: usize) -> usize {
        match self {
            Sizes::Alike(bytes) => *bytes,
            Sizes::Different(by_rank, _) => by_rank[rank],
        }
    }

    pub(super) fn smallest(&self) -> usize {
        match self {
            Sizes::Alike(bytes) => *bytes,
            Sizes::Different(by_rank, _) => by_rank.iter().copied().min().unwrap_or(0),
        }
    }

    /// That of the table, or 0.
    pub(super) fn address(&self) -> u64 {
        match self {
            Sizes::Alike(_) => 0,
            Sizes::Different(_, table) => table.address(),
        }
    }
}
