// SPDX-License-Identifier: Apache-2.0
//! The check of headers across hosts, which does not depend on the schedule.
//!
//! Once a host's own headers match, its ranks send the count and the signature 1, 2, 4 and so on hosts
//! ahead. A round is sent only after the one before has matched, so it vouches for twice as many hosts.
//! The first round travels beside the first data, and between two hosts it is the only one. A rank that gave plain bytes
//! passes on the first type that it hears of, so two types that differ meet whatever lies between them.

use super::remote_channel::{RemoteChannel, RemoteSignal};
use super::{rank_after, DataPath, TILES_IN_FLIGHT};
use crate::abi::{Cause, Header, RemoteMismatch, Signature};
use crate::arch::{Flag, Strided};
use crate::call::{Barrier, Block};
use crate::sync::{sparingly, Aborted};
use core::sync::atomic::Ordering::{Acquire, Relaxed};

pub(crate) struct RemoteHeaderCheck<'a> {
    block: &'a Block<'a>,
    /// 0 as a call begins, or 1 as it ends.
    pass: u32,
    reached: bool,
    /// How many more tiles the block may send before that.
    early_tiles: u32,
}

impl<'a> RemoteHeaderCheck<'a> {
    /// Posts the header, verifies the call within this host, and tells the next.
    #[inline(always)]
    pub(crate) fn open(block: &'a Block<'a>) -> Result<RemoteHeaderCheck<'a>, Aborted> {
        block.post_header();
        block.verify()?;
        RemoteHeaderCheck::open_verified(block)
    }

    /// The last of those steps.
    #[inline(always)]
    pub(crate) fn open_verified(block: &'a Block<'a>) -> Result<RemoteHeaderCheck<'a>, Aborted> {
        RemoteHeaderCheck { block, pass: 0, reached: false, early_tiles: TILES_IN_FLIGHT }.begin()
    }

    /// Returns once the first block of every rank has come here. A call may do this once.
    #[inline(always)]
    pub(crate) fn barrier_all(block: &'a Block<'a>) -> Result<(), Aborted> {
        Barrier::new(block).sync()?;
        RemoteHeaderCheck { block, pass: 1, reached: false, early_tiles: 0 }.begin()?.reach()
    }

    #[inline(always)]
    fn begin(self) -> Result<RemoteHeaderCheck<'a>, Aborted> {
        if self.block.thread.index() == 0 {
            self.tell(0)?;
        }
        Ok(self)
    }

    /// Returns once all ranks are known to have made this call. From then on the block may read what
    /// remote ranks sent, and write to the output. Other hosts may be waiting for it to get here.
    #[inline(always)]
    pub(crate) fn reach(&mut self) -> Result<(), Aborted> {
        if self.reached {
            return Ok(());
        }
        self.reached = true;
        let rounds = 32 - (self.block.launch.network.table.hosts - 1).leading_zeros();
        for round in Strided::below(if self.block.thread.index() == 0 { rounds } else { 0 }) {
            if round > 0 {
                self.tell(round)?;
            }
            self.hear(round)?;
        }
        self.block.sync()
    }

    /// Returns once the block may take a step with this `path`. It may send its first tiles at once, but never so many
    /// that it would wait for a receiver, which may in turn be waiting for this block's part of the check.
    #[inline(always)]
    pub(crate) fn allow(&mut self, path: DataPath) -> Result<(), Aborted> {
        if path.receives() || path.writes_output() || self.early_tiles == 0 {
            return self.reach();
        }
        self.early_tiles -= 1;
        Ok(())
    }

    /// The count, the signature or the signal that comes in `round`.
    #[inline(always)]
    fn heard(&self, round: u32, index: u64) -> Flag {
        let region = self.block.launch.network.region;
        region.flag(region.header_check(self.block.call, self.pass, round) + index * 8)
    }

    /// The count and the signature of all the hosts that this rank has heard of before `round`.
    #[inline(always)]
    fn words_before(&self, round: u32) -> [u64; 2] {
        // Relaxed: this thread has acquired the earlier rounds.
        let add =
            |found, earlier| if Signature::is_untyped(found) { self.heard(earlier, 1).load(Relaxed) } else { found };
        [self.block.launch.header_word(Header::COUNT), Strided::below(round).fold(self.block.typed_signature(), add)]
    }

    /// Hosts may differ in size, so a rank tells all whose index is its own, modulo the size of its host.
    #[inline(always)]
    fn tell(&self, round: u32) -> Result<(), Aborted> {
        let (block, launch, network) = (self.block, self.block.launch, &self.block.launch.network);
        let host = rank_after(network.host, 1 << round, network.table.hosts);
        let (target, listeners) =
            (network.region.header_check(block.call, self.pass, round), network.table.size_of(host));
        for index in Strided::new(launch.rank, launch.ranks, if block.index() == 0 { listeners } else { 0 }) {
            let signal = RemoteSignal { offset: target + 16, value: block.call.word(1) };
            RemoteChannel::to(block, network.table.member(host, index)).put_values_with_signal(
                self.words_before(round),
                2,
                target,
                signal,
            )?;
        }
        Ok(())
    }

    #[inline(always)]
    fn hear(&self, round: u32) -> Result<(), Aborted> {
        let (block, network) = (self.block, &self.block.launch.network);
        let word = |index| self.heard(round, index);
        // Acquire: pairs with the proxy, which wrote the words first.
        block.spin(sparingly(|| word(2).load(Acquire) == block.call.word(1)))?;
        let (words, own) = ([word(0).load(Relaxed), word(1).load(Relaxed)], self.words_before(round));
        if words[0] == own[0] && Signature::words_match(own[1], words[1]) {
            return Ok(());
        }
        let table = network.table;
        let host = rank_after(network.host, table.hosts - (1 << round), table.hosts);
        let peer = table.member(host, block.launch.rank.checked_rem(table.size_of(host)).unwrap_or(0));
        Err(block.fail_remote_mismatch(Cause::Mismatch, RemoteMismatch { peer, receives: false, words }))
    }
}
