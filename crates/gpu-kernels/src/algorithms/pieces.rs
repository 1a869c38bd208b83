// SPDX-License-Identifier: Apache-2.0
//! A launch's [`Flow`](crate::abi::Flow), as ranks and spans.
//!
//! These read the launch afresh at each use, since values kept across a loop cost registers.

use crate::abi::{Launch, RankSet, Uneven};
use crate::arch::{opaque, Address};
use crate::channel::rank_after;
use crate::reduce::Span;

#[derive(Clone, Copy)]
pub(super) struct Pieces<'a>(&'a Launch, Scope);

/// A constant wherever pieces are used.
#[derive(Clone, Copy)]
enum Scope {
    OneHost,
    Hosts,
}

impl<'a> Pieces<'a> {
    #[inline(always)]
    pub(super) fn of(launch: &'a Launch) -> Pieces<'a> {
        Pieces(launch, Scope::OneHost)
    }

    #[inline(always)]
    pub(super) fn across_hosts(launch: &'a Launch) -> Pieces<'a> {
        Pieces(launch, Scope::Hosts)
    }

    /// This rank, in the whole job.
    #[inline(always)]
    pub(super) fn rank(self) -> u32 {
        match self.1 {
            Scope::OneHost => self.0.rank,
            Scope::Hosts => self.0.network.rank,
        }
    }

    #[inline(always)]
    pub(super) fn ranks(self) -> u32 {
        match self.1 {
            Scope::OneHost => self.0.ranks,
            Scope::Hosts => self.0.network.table.ranks,
        }
    }

    #[inline(always)]
    pub(super) fn root(self) -> u32 {
        self.0.signature.root
    }

    #[inline(always)]
    pub(super) fn size_of(self, set: RankSet) -> u32 {
        if set == RankSet::All {
            self.ranks()
        } else {
            1
        }
    }

    /// A bit for each member of a set other than `Own`, among fewer than 32 ranks.
    #[inline(always)]
    pub(super) fn bits_of(self, set: RankSet) -> u32 {
        // Opaque, or the choice becomes a branch.
        let (all, root) = (opaque((1 << self.ranks()) - 1), opaque(1 << self.root()));
        opaque(if set == RankSet::All { all } else { root })
    }

    /// A member of `set`, as `owner` sees it.
    #[inline(always)]
    pub(super) fn member(self, set: RankSet, index: u32, owner: u32) -> u32 {
        match set {
            RankSet::All => index,
            RankSet::Root => self.root(),
            RankSet::Own => owner,
        }
    }

    #[inline(always)]
    pub(super) fn owns(self, rank: u32) -> bool {
        self.member(self.0.flow.owners, rank, rank) == rank
    }

    #[inline(always)]
    pub(super) fn gives(self, source: u32, owner: u32) -> bool {
        self.owns(owner) & (self.member(self.0.flow.sources, source, owner) == source)
    }

    #[inline(always)]
    pub(super) fn gets(self, destination: u32, owner: u32) -> bool {
        self.owns(owner) & (self.member(self.0.flow.destinations, destination, owner) == destination)
    }

    /// A word of an uneven flow's list: the offset of `rank`'s part, or its size.
    #[inline(always)]
    fn listed(self, rank: u32, wants_size: bool) -> u64 {
        // Some callers ask about ranks that take no part, and ignore the answer.
        let index = 2 * rank.min(self.ranks() - 1) + u32::from(wants_size);
        // SAFETY: a sound launch's list has two words for each rank.
        unsafe { self.0.list_word(index) }
    }

    /// Where `rank`'s piece is in one buffer of an uneven flow, and its size, from a list that the launch carries.
    #[inline(always)]
    pub(super) fn carried(self, buffer: Uneven, rank: u32) -> (u64, u64) {
        let has_parts = self.0.flow.uneven == buffer;
        let index = 2 * if has_parts { rank } else { self.rank() };
        (if has_parts { self.0.carried_word(index) } else { 0 }, self.0.carried_word(index + 1))
    }

    /// How many pieces of an even flow come before `owner`'s.
    #[inline(always)]
    fn number(self, owner: u32) -> u64 {
        let hops = match self.1 {
            Scope::OneHost if self.0.flow.spares_root => self.ranks() - 1 - self.root(),
            Scope::OneHost => 0,
            Scope::Hosts => return owner.into(),
        };
        rank_after(owner, hops, self.ranks()).into()
    }

    /// The size of `owner`'s piece. If an uneven flow concatenates, that is the piece which this rank gives it.
    #[inline(always)]
    pub(super) fn bytes(self, owner: u32) -> u64 {
        let flow = &self.0.flow;
        match flow.uneven {
            Uneven::Neither => flow.bytes.saturating_sub(self.number(owner) * flow.input_stride).min(flow.piece),
            _ => self.listed(if flow.concatenates { self.rank() } else { owner }, true),
        }
    }

    #[inline(always)]
    pub(super) fn input_offset(self, owner: u32) -> u64 {
        match self.0.flow.uneven {
            Uneven::Input => self.listed(owner, false),
            _ => self.number(owner) * self.0.flow.input_stride,
        }
    }

    /// `rank` is the owner or, if the flow concatenates, the source.
    #[inline(always)]
    pub(super) fn output_offset(self, rank: u32) -> u64 {
        match self.0.flow.uneven {
            Uneven::Output => self.listed(rank, false),
            _ => self.number(rank) * self.0.flow.output_stride,
        }
    }

    /// Where `owner`'s piece is in this rank's input.
    #[inline(always)]
    pub(super) fn input(self, owner: u32) -> Address {
        self.0.input + self.input_offset(owner)
    }

    #[inline(always)]
    pub(super) fn output(self, rank: u32) -> Address {
        self.0.output + self.output_offset(rank)
    }

    /// The tile from `at` of what this rank gives `owner`. It is empty if that is nothing.
    #[inline(always)]
    pub(super) fn given(self, owner: u32, at: u64) -> Span {
        let bytes = if self.gives(self.rank(), owner) { self.bytes(owner) } else { 0 };
        Span { address: self.input(owner), bytes }.part(at, self.0.tile)
    }

    /// Likewise, where `owner`'s result goes on this rank.
    #[inline(always)]
    pub(super) fn result(self, owner: u32, at: u64) -> Span {
        let bytes = if self.gets(self.rank(), owner) { self.bytes(owner) } else { 0 };
        Span { address: self.output(owner), bytes }.part(at, self.0.tile)
    }

    /// Likewise, where this rank places what `source` gives it.
    #[inline(always)]
    pub(super) fn placed(self, source: u32, at: u64) -> Span {
        let piece = if self.0.flow.uneven == Uneven::Neither { self.0.flow.piece } else { self.listed(source, true) };
        let bytes = if self.gives(source, self.rank()) { piece } else { 0 };
        Span { address: self.output(source), bytes }.part(at, self.0.tile)
    }

    /// The size of the tile from `at` of `owner`'s piece.
    #[inline(always)]
    pub(super) fn tile_bytes(self, owner: u32, at: u64) -> u64 {
        let bytes = if self.owns(owner) { self.bytes(owner) } else { 0 };
        bytes.saturating_sub(at).min(self.0.tile)
    }
}
